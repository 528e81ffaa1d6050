# Builds usbpci.bin, the bare image that the library embeds. The checked-in one is from SDCC 4.2.0.

BUILD ?= ../target/firmware
IMAGE ?= usbpci.bin

# The linker enforces the budgets. All variables are in internal RAM, which no request can write.
CODE_BUDGET = 12288
STACK_BUDGET = 64
CFLAGS = -mmcs51 --model-small --std-c11 --opt-code-speed --Werror -I$(BUILD)
LDFLAGS = -mmcs51 --nostdlib --code-size $(CODE_BUDGET) --iram-size 256 --xram-size 0 \
	--stack-size $(STACK_BUDGET)

# start comes first, since it holds address 0. Each module uses only those that follow it in this
# list, and tools/checks/layers.sh fails on a circle.
MODULES = start boot jobs lists operations stream tlp wait requests descriptors control \
	report usb sram slot board trial spi chip loops header
TABLES = $(BUILD)/usb-phy.inc $(BUILD)/pcie-phy.inc
# Where header.asm leaves room for the build's name, which is the checksum of the rest.
NAME_OFFSET = 22

$(IMAGE): $(MODULES:%=$(BUILD)/%.rel)
	sdcc $(LDFLAGS) -o $(BUILD)/usbpci.ihx $^
	makebin -p $(BUILD)/usbpci.ihx $@
	printf %08x $$(cksum <$@ | cut -d' ' -f1) | dd of=$@ bs=1 seek=$(NAME_OFFSET) conv=notrunc status=none

$(BUILD)/%.rel: %.c $(wildcard *.h) $(TABLES)
	sdcc $(CFLAGS) -c -o $@ $<

$(BUILD)/%.rel: %.asm | $(BUILD)
	sdas8051 -plosgff $@ $<

$(BUILD)/%.inc: tables/%.csv | $(BUILD)
	sed -n 's/^0x.*/{&},/p' $< >$@

$(BUILD):
	mkdir -p $@

.SECONDARY: $(TABLES)
.DELETE_ON_ERROR:
