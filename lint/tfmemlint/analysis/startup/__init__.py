"""How processes get their GPUs: configs, masks, device strings, and the order of set-up."""
