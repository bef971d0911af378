"""Where new formulas come from: new terms, their pairing with parents, and simpler constants."""
