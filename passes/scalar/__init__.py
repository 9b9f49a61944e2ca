"""The passes that finish scalar IR."""
