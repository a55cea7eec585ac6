"""One rank of an outside training engine. The trainer service starts it through torchrun."""
