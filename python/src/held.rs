//! Handles that can be closed while Python objects still refer to them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use pyo3::prelude::*;
use usbpci::{Error, ErrorKind, Layer};

use crate::wait::{in_signal_handler, wait};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Something of the library's that keeps a device open.
pub struct Held<T: Send + Sync + 'static>(Mutex<Option<Arc<T>>>);

impl<T: Send + Sync + 'static> Held<T> {
    /// The value, which must be used and dropped without the GIL.
    pub fn get(&self) -> usbpci::Result<Arc<T>> {
        lock(&self.0).clone().ok_or_else(|| {
            Error::new(Layer::Input, ErrorKind::Stale, "this object or its device has been closed")
                .advise("open it again")
        })
    }

    /// Runs `work` on the value, as [`wait`] does.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&T) -> usbpci::Result<R> + Send,
    ) -> PyResult<R> {
        wait(py, || work(&*self.get()?))
    }
}

pub trait Close: Send + Sync {
    fn close(&self);
}

impl<T: Send + Sync + 'static> Close for Held<T> {
    fn close(&self) {
        let mut value = lock(&self.0).take();
        if value.is_none() {
            return;
        }
        if in_signal_handler() {
            std::thread::spawn(|| drop(value));
        } else {
            Python::try_attach(|py| py.detach(|| drop(value.take())));
        }
    }
}

impl<T: Send + Sync + 'static> Drop for Held<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// All that came from one device, so that closing the device really releases it.
#[derive(Default)]
pub struct Family {
    members: Mutex<Vec<Weak<dyn Close>>>,
    parent: Option<Arc<Family>>,
}

impl Family {
    /// A family that can be closed alone, and is closed with this one.
    pub fn branch(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { members: Mutex::default(), parent: Some(self.clone()) })
    }

    pub fn hold<T: Send + Sync + 'static>(&self, value: T) -> Arc<Held<T>> {
        let held = Arc::new(Held(Mutex::new(Some(Arc::new(value)))));
        self.adopt(Arc::downgrade(&held) as Weak<dyn Close>);
        held
    }

    fn adopt(&self, member: Weak<dyn Close>) {
        self.parent.iter().for_each(|parent| parent.adopt(member.clone()));
        let mut members = lock(&self.members);
        if members.len() == members.capacity() {
            members.retain(|member| member.strong_count() > 0);
            let live = members.len();
            members.reserve(live);
        }
        members.push(member);
    }

    /// Newest first, so that a copy engine stops before its memory goes.
    pub fn close(&self) {
        let members = std::mem::take(&mut *lock(&self.members));
        members.iter().rev().filter_map(Weak::upgrade).for_each(|member| member.close());
    }
}
