//! A QEMU drive with any namespaces and faults, behind a simulated dock.

use std::process::{Child, Command, Stdio};

use crate::support::Tool;

/// The selector of that dock, for a tool in the same folder.
pub const QTEST: &str = "sim:qtest,socket=qtest.sock,ram=ram";

pub struct Qemu(Child);

impl Qemu {
    /// `arguments`, split at spaces, add the namespaces to a controller that has none.
    pub fn start(tool: &Tool, arguments: &str) -> Self {
        let mut bios = vec![0xf4; 0x1_0000];
        bios[0xfff1..0xfff3].copy_from_slice(&[0xeb, 0xfd]);
        tool.write("halt.rom", bios);
        let machine = "-machine q35,memory-backend=ram -m 16M -nodefaults -display none -accel tcg \
            -bios halt.rom -object memory-backend-file,id=ram,size=16M,mem-path=ram,share=on \
            -qtest unix:qtest.sock,server=on,wait=off -qtest-log none \
            -device pcie-root-port,id=dock,bus=pcie.0,addr=1.0,chassis=1 \
            -device nvme,bus=dock,serial=test";
        let mut command = Command::new("qemu-system-x86_64");
        command.args(machine.split(' ')).args(arguments.split_whitespace());
        let qemu = Self(
            command
                .current_dir(&tool.dir)
                .stdin(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let is_ready =
            || ["qtest.sock", "ram"].iter().all(|name| tool.dir.path().join(name).exists());
        let patience = std::time::Duration::from_secs(60);
        let ready = usbpci::Clock::default().poll(patience, || Ok(is_ready().then_some(())));
        ready.unwrap().expect("QEMU starts");
        qemu
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The arguments for namespace `id` on the file `ID.img`, with `keys` for its device.
pub fn namespace(id: u32, keys: &str) -> String {
    format!(
        "-blockdev driver=raw,node-name=d{id},file.driver=file,file.filename={id}.img \
         -device nvme-ns,drive=d{id},nsid={id}{keys} "
    )
}
