"""Translation edit rate: sacreBLEU's exact values, many times faster."""
