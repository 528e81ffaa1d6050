//! The rest of libusb's functions, so that every program links. None reads its arguments.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use crate::libusb::codes::Code;

macro_rules! always {
    ($result:ty = $value:expr; $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $result {
            $value
        }
    )*};
}

always! { c_int = Code::NotSupported as c_int;
    libusb_alloc_streams libusb_attach_kernel_driver libusb_dev_mem_free
    libusb_endpoint_set_raw_io libusb_endpoint_supports_raw_io libusb_free_streams
    libusb_get_active_config_descriptor libusb_get_active_interface_association_descriptors
    libusb_get_bos_descriptor libusb_get_config_descriptor libusb_get_config_descriptor_by_value
    libusb_get_container_id_descriptor libusb_get_device_string
    libusb_get_interface_association_descriptors libusb_get_max_alt_packet_size
    libusb_get_max_iso_packet_size libusb_get_max_raw_io_transfer_size libusb_get_next_timeout
    libusb_get_platform_descriptor libusb_get_port_path libusb_get_ss_endpoint_companion_descriptor
    libusb_get_ss_usb_device_capability_descriptor libusb_get_ssplus_usb_device_capability_descriptor
    libusb_get_usb_2_0_extension_descriptor libusb_handle_events_locked
    libusb_hotplug_register_callback libusb_interrupt_transfer libusb_setlocale
    libusb_try_lock_events libusb_wait_for_event libusb_wrap_sys_device
}

// These answer a question, and have no way to fail.
always! { c_int = 0;
    libusb_event_handler_active libusb_event_handling_ok libusb_has_capability
    libusb_pollfds_handle_timeouts libusb_transfer_get_stream_id
}

always! { *mut c_void = null_mut();
    libusb_dev_mem_alloc libusb_get_parent libusb_get_pollfds libusb_hotplug_get_user_data
}

always! { () = {};
    libusb_free_bos_descriptor libusb_free_config_descriptor libusb_free_container_id_descriptor
    libusb_free_interface_association_descriptors libusb_free_platform_descriptor
    libusb_free_pollfds libusb_free_ss_endpoint_companion_descriptor
    libusb_free_ss_usb_device_capability_descriptor
    libusb_free_ssplus_usb_device_capability_descriptor libusb_free_usb_2_0_extension_descriptor
    libusb_hotplug_deregister_callback libusb_interrupt_event_handler libusb_lock_event_waiters
    libusb_lock_events libusb_set_debug libusb_set_log_cb libusb_set_pollfd_notifiers
    libusb_transfer_set_stream_id libusb_unlock_event_waiters libusb_unlock_events
}
