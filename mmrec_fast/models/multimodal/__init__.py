"""Published models that use item features, such as texts and images."""
