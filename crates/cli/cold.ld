/* The agent locks the program in memory as far as the end of its data. This moves behind that what
   the agent never runs, or runs only as it starts. A wrong entry costs a page fault on first use. */
SECTIONS {
    .text.cold : ALIGN(CONSTANT(MAXPAGESIZE)) {
        *(.text.*safetimer_compare* .text.*safetimer_diagnose* .text.*safetimer_demo*
          .text.*safetimer_lab* .text.*safetimer_metrics* .text.*addr2line*
          .text.*aho_corasick* .text.*bz2* .text.*chrono* .text.*clap_builder*
          .text.*comfy_table* .text.*csv* .text.*flate2* .text.*gimli* .text.*indicatif*
          .text.*lz4_flex* .text.*miniz_oxide* .text.*pcap_parser* .text.*plotters*
          .text.*statrs*)
        *zstd*:*(.text .text.*)
        *lzma*:*(.text .text.*)
    }
    .rodata.cold : ALIGN(CONSTANT(MAXPAGESIZE)) {
        *(.rodata.*safetimer_compare* .rodata.*safetimer_diagnose* .rodata.*safetimer_demo*
          .rodata.*safetimer_lab* .rodata.*safetimer_metrics* .rodata.*addr2line*
          .rodata.*aho_corasick* .rodata.*bz2* .rodata.*chrono* .rodata.*clap_builder*
          .rodata.*comfy_table* .rodata.*csv* .rodata.*flate2* .rodata.*gimli*
          .rodata.*indicatif* .rodata.*lz4_flex* .rodata.*miniz_oxide* .rodata.*pcap_parser*
          .rodata.*plotters* .rodata.*statrs* .rodata.*encoding_rs4data*)
        *zstd*:*(.rodata .rodata.*)
        *lzma*:*(.rodata .rodata.*)
    }
    .eh_frame : { KEEP(*(.eh_frame)) }
} INSERT AFTER .bss;
