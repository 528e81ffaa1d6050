//! Cards in this machine, through sysfs or VFIO.
