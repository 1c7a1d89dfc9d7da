"""Recording casts on a real Ascend device, and comparing such a record with softcann's bits."""
