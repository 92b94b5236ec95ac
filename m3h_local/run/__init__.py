"""What training stores."""
