//! Always with `--root`: the running system is changed only in the guest.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::Tool;

const SHIPPED: &str = include_str!("../../udev/70-usbpci.rules");
const RULE: &str = "stage/etc/udev/rules.d/70-usbpci.rules";

#[test]
fn the_printed_rule_is_the_shipped_one() {
    assert_eq!(Tool::new().ok("udev print"), SHIPPED);
    for part in [r#"MODE="0660""#, r#"TAG+="uaccess""#, r#"ATTR{power/control}="on""#] {
        assert!(SHIPPED.contains(part), "{part}");
    }
    assert_eq!(SHIPPED.matches("MODE=").count(), 1);
}

#[test]
fn options_add_their_lines_once() {
    let rule = Tool::new().ok("udev print --group gpu --id 0x12AB:1 --id 12ab:0001 --enclosures");
    assert!(rule.contains("\nGROUP=\"gpu\"\n") && !rule.contains("plugdev"));
    assert_eq!(rule.matches(r#"ATTR{idVendor}=="12ab", ATTR{idProduct}=="0001", GOTO"#).count(), 1);
    let enclosure = r#"ATTR{idVendor}=="174c", ATTR{idProduct}=="2463", GOTO"#;
    assert!(rule.contains(r#"ATTR{idVendor}=="2065", ATTR{idProduct}=="2463", GOTO"#));
    assert!(rule.contains(enclosure) && !SHIPPED.contains(enclosure));
}

#[test]
fn install_and_uninstall_can_be_repeated() {
    let tool = Tool::new();
    let path = tool.dir.path().join(RULE);
    for (action, is_changed) in
        [("install --group gpu", true), ("install", true), ("install", false)]
    {
        assert_eq!(tool.json(&format!("udev {action} --root stage"))["changed"], is_changed);
    }
    assert_eq!(tool.read(RULE), SHIPPED.as_bytes());
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o644);
    for is_changed in [true, false] {
        assert_eq!(tool.json("udev uninstall --root stage")["changed"], is_changed);
    }
    assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_or_link_that_is_not_ours_stays() {
    let tool = Tool::new();
    let path = tool.dir.path().join(RULE);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let refuses = || {
        for action in ["install", "uninstall"] {
            assert!(tool.fails(1, &format!("udev {action} --root stage")).contains("stays"));
        }
    };
    tool.write(RULE, "# mine\n");
    refuses();
    assert_eq!(tool.read(RULE), b"# mine\n");

    fs::remove_file(&path).unwrap();
    tool.write("elsewhere", SHIPPED);
    symlink(tool.dir.path().join("elsewhere"), &path).unwrap();
    refuses();
    assert!(path.is_symlink());
}

#[test]
fn names_and_ids_that_udev_or_a_shell_would_interpret_are_refused() {
    let tool = Tool::new();
    let groups = ["a\"b", "a\nb", "$env{X}", "%k", "a b", "a;b", "-a", "0", ""];
    let ids = ["174c:*", "174c:24\"", "174c", "12345:1"];
    let groups = groups.map(|group| format!("--group={group}"));
    for option in groups.into_iter().chain(ids.map(|id| format!("--id={id}"))) {
        let output = tool.command("udev install --root stage").arg(&option).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{option}");
    }
    assert!(!tool.dir.path().join("stage").exists());
}
