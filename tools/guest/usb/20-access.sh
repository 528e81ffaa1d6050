# shellcheck shell=bash
# Gives the user's group the disk's dock.
chgrp plugdev "$(node "$NVME")"
chmod 0660 "$(node "$NVME")"
