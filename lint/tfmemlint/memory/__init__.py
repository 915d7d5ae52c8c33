"""How much memory training needs, and why a run had too little."""
