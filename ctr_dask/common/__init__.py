"""What any part may use: file formats, atomic writes, Numba's options, lazy imports."""
