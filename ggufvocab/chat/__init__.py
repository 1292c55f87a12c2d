"""Chat templates: from a conversation to the prompt that a model gets."""
