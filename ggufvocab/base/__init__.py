"""What all the rest builds on: messages, limits, spellings, child processes, a hash table and a trie."""
