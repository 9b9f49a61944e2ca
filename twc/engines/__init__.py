"""The engines that run a Program. `protocol.py` says what each of them offers."""
