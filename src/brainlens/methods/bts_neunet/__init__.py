"""BTS-NEUNET: tissues and ischemic lesions, by a nested attention U-Net with a patch classifier."""
