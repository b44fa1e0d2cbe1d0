"""Each stage's checks. They may not import the kernels, and so share no fault with them."""
