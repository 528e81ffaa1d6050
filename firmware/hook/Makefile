# Builds the two pieces of code by which firmware runs from RAM. The library embeds them.

BUILD ?= ../../target/firmware/hook
OUT ?= .

all: $(OUT)/stub.bin $(OUT)/warm.bin

$(OUT)/stub.bin: ORIGIN = 20480
$(OUT)/warm.bin: ORIGIN = 0
$(OUT)/warm.bin: $(BUILD)/usb-phy.inc

$(BUILD)/usb-phy.inc: ../tables/usb-phy.csv
	mkdir -p $(BUILD)
	sed -n 's/^0x/ modify &/p' $< >$@

$(OUT)/%.bin: %.asm
	mkdir -p $(BUILD)
	sdas8051 -plosff -I$(BUILD) $(BUILD)/$*.rel $<
	sdld -n -i $(BUILD)/$*.ihx $(BUILD)/$*.rel >/dev/null
	makebin -p $(BUILD)/$*.ihx $(BUILD)/$*.whole
	tail -c +$$(($(ORIGIN) + 1)) $(BUILD)/$*.whole >$@

.PHONY: all
.DELETE_ON_ERROR:
