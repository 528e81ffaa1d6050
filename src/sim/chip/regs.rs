//! XDATA addresses, in bank 0 unless a name says otherwise.

pub const BULK_OUT_BUFFER: u16 = 0x7000;
pub const BULK_IN_BUFFER: u16 = 0x8000;
pub const CONTROL_BUFFER: u16 = 0x9E00;
pub const IO_SUBMISSION_QUEUE: u16 = 0xA000;
pub const ADMIN_SUBMISSION_QUEUE: u16 = 0xB000;
pub const ADMIN_COMPLETION_QUEUE: u16 = 0xB100;
pub const IO_COMPLETION_QUEUE: u16 = 0xB800;
pub const I2C_BUFFER: u16 = 0xE800;
pub const SRAM_WINDOW: u16 = 0xF000;

pub const USB_CFG: u16 = 0x9002;
pub const EP0_LEN: u16 = 0x9003;
pub const BULK_IRQ_CFG: u16 = 0x9005;
pub const BULK_IN_LEN: u16 = 0x9007;
pub const MSC_CTRL: u16 = 0x900B;
pub const EP_CFG_A: u16 = 0x9010;
pub const EP_CFG_B: u16 = 0x905E;
pub const USB_ADDR: u16 = 0x9090;
pub const EP0_EVENT: u16 = 0x9091;
pub const EP0_CMD: u16 = 0x9092;
pub const BULK_EVENT: u16 = 0x9093;
pub const BULK_CMD: u16 = 0x9094;
pub const EP_DONE: u16 = 0x9096;
pub const CBW_EVENT: u16 = 0x90E2;
pub const CBW_CMD: u16 = 0x90E3;
pub const USB_SPEED: u16 = 0x9100;
pub const USB_PENDING: u16 = 0x9101;
pub const SETUP: u16 = 0x9104;
pub const BULK_OUT_LEN: u16 = 0x910D;
pub const USB2_PHY: u16 = 0x91C0;
pub const USB_ADDR_GO: u16 = 0x91D0;
pub const USB_BUS_EVENT: u16 = 0x91D1;
/// Bit 7 is set on real docks, although the field firmware never writes it.
pub const POWER_DOMAINS: u16 = 0x92C0;
pub const USB_POWER: u16 = 0x92C2;
pub const SS_EVENT: u16 = 0x9300;
pub const SS_EVENT2: u16 = 0x9301;
pub const SS_EVENT3: u16 = 0x9302;
pub const SS_EVENT_CFG: u16 = 0x9303;
pub const IRQ_ENABLE: u16 = 0xC800;
pub const IRQ_PENDING: u16 = 0xC802;
pub const USB_CYCLE: u16 = 0xCC28;
pub const USB3_ENABLE: u16 = 0xCC30;

pub const TLP_TYPE: u16 = 0xB210;
pub const TLP_LEN: u16 = 0xB213;
pub const TLP_TAG: u16 = 0xB216;
pub const TLP_BE: u16 = 0xB217;
pub const TLP_ADDR_LO: u16 = 0xB218;
pub const TLP_ADDR_HI: u16 = 0xB21C;
pub const TLP_DATA: u16 = 0xB220;
pub const CPL_STATUS: u16 = 0xB22A;
pub const TLP_GO: u16 = 0xB254;
pub const ADMIN_SUBMISSION_BASE: u16 = 0xB264;
pub const ADMIN_COMPLETION_BASE: u16 = 0xB266;
pub const IO_SUBMISSION_BASE: u16 = 0xB26C;
pub const IO_COMPLETION_BASE: u16 = 0xB26E;
pub const CPL_FLAGS: u16 = 0xB284;
pub const TLP_STATUS: u16 = 0xB296;
pub const BRIDGE_CTRL: u16 = 0xB298;

pub const SRAM_CMD: u16 = 0xC412;
pub const SRAM_FIRST: u16 = 0xC414;
pub const SRAM_END: u16 = 0xC415;
pub const SECTOR_SIZE: u16 = 0xC422;
pub const SECTOR_COUNT: u16 = 0xC426;
pub const SRAM_SLOT: u16 = 0xC429;
pub const SRAM_RESET: u16 = 0xC42A;
pub const SRAM_STATUS: u16 = 0xC450;

pub const SPEED_CAP: u16 = 0xB403;
pub const PORT_IDS: [u16; 2] = [0xB410, 0xB420];
pub const LINK_CTRL: u16 = 0xB430;
pub const LANE_DISABLE: u16 = 0xB431;
pub const LTSSM: u16 = 0xB450;
pub const SLOT_RESET: u16 = 0xB480;
pub const SLOT_3V3: u16 = 0xC656;
pub const SLOT_AUX: u16 = 0xC659;
pub const REVISION: u16 = 0xC8FF;
pub const BOOT_MODE: u16 = 0xCA06;
pub const CLOCK_CTRL: u16 = 0xCA81;
pub const CPU_RESTART: u16 = 0xCC31;
pub const CPU_EVENT: u16 = 0xCC33;
pub const TRAIN_CTRL: u16 = 0xE764;
pub const LINK_STATUS: u16 = 0xE765;
pub const BANK1_PORT_CFG: [u16; 2] = [0x4000, 0x5000];
pub const BANK1_TLP_ROUTE: u16 = 0x6025;

pub const TIMER_MODE: u16 = 0xCC10;
pub const TIMER_CSR: u16 = 0xCC11;
pub const TIMER_COUNT: u16 = 0xCC12;
pub const TIMER2_CSR: u16 = 0xCC17;

pub const UART_TX: u16 = 0xC001;
pub const UART_TX_FREE: u16 = 0xC006;
pub const UART_LINE: u16 = 0xC007;

pub const GPIO_MODE: u16 = 0xC620;
pub const GPIO_LEVEL: u16 = 0xC650;
pub const GPIO_LEVEL_LAST: u16 = 0xC653;

pub const BUF_ROUTE: u16 = 0xC805;
pub const I2C_ADDR: u16 = 0xC870;
pub const I2C_FIRST: u16 = 0xC871;
pub const I2C_WRITE: u16 = 0xC873;
pub const I2C_READ_LEN: u16 = 0xC874;
pub const I2C_CSR: u16 = 0xC875;
pub const I2C_CLK: u16 = 0xC876;
pub const I2C_FORBIDDEN: u16 = 0xC87A;
pub const I2C_MODE: u16 = 0xC87B;
/// Low, middle and high byte.
pub const SPI_ADDR: [u16; 3] = [0xC8A1, 0xC8A2, 0xC8AB];
pub const SPI_LEN: u16 = 0xC8A3;
pub const SPI_DIV: u16 = 0xC8A6;
pub const SPI_GO: u16 = 0xC8A9;
pub const SPI_OPCODE: u16 = 0xC8AA;
pub const SPI_FORMAT: u16 = 0xC8AC;
pub const SPI_MODE: u16 = 0xC8AD;
pub const SPI_OFFSET: u16 = 0xC8AE;
