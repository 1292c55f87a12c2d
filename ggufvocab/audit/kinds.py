"""The kinds of difference that `verify` finds outside the steps of a recipe. docs/kinds.md lists every kind."""

from ggufvocab.diagnostics import new_kind

LOST_TOKENS = new_kind("lost-tokens", "tokens of the source that the file lacks", "data")
EXTRA_TOKENS = new_kind("extra-tokens", "tokens of the file that the source lacks", "data")
MOVED_TOKENS = new_kind("moved-tokens", "the ids of tokens that both have", "data")
CHANGED_TOKENS = new_kind("changed-tokens", "the texts of tokens", "data")
RESPELT_TOKENS = new_kind("respelt-tokens", "how the spaces in added tokens are spelt", "data")
TOKEN_SPELLING = new_kind("token-spelling", "the rule by which all tokens are spelt", "data")
BEYOND_VOCAB_SIZE = new_kind("beyond-vocab-size", "added tokens for which the model has no row", "data")
TYPES = new_kind("types", "the types of tokens", "data")
SCORES = new_kind("scores", "the stored scores", "data", shares_name=True)
ADDED_SCORES = new_kind("added-scores", "whether a token is scored as an added one", "data")
MERGES = new_kind("merges", "the list of merges", "data")
CHARSMAP = new_kind("charsmap", "the stored charsmap", "data", shares_name=True)
KEY_TYPE = new_kind("key-type", "the type in which a key is stored", "data")
SPECIAL_ID = new_kind("special-id", "which token has a role, such as EOS", "data")
NAME = new_kind("name", "general.name, where llama.cpp acts on it", "data")
CHAT_TEMPLATE = new_kind("chat-template", "a chat template", "data")
HUGGINGFACE_JSON = new_kind("huggingface-json", "the tokenizer.json inside the file", "data")
TOKEN_OPTIONS = new_kind("token-options", "how added tokens are matched, such as by lstrip", "data")
EXTRAS = new_kind("extras", "options of the source for which GGUF has no key", "data")
SPLIT_SPECIAL_TOKENS = new_kind("split-special-tokens", "whether a special token's spelling is plain text", "data")

# By the name that `Vocab.get` takes.
SETTINGS = {
    setting.name: setting
    for setting in (
        new_kind("model", "the algorithm that the file names", "data"),
        new_kind("pre", "the pre-tokenizer that the file names", "data"),
        new_kind("add_bos", "whether BOS is added", "data"),
        new_kind("add_eos", "whether EOS is added", "data"),
        new_kind("add_sep", "whether a separator is added between two texts", "data"),
        new_kind("add_space_prefix", "the key that puts a space before the text", "data"),
        new_kind("remove_extra_whitespaces", "the key that collapses runs of spaces", "data"),
        new_kind("nfc", "the key that composes accents", "data", shares_name=True),
        new_kind("lowercase", "the key that lower-cases text", "data", shares_name=True),
        new_kind("strip_accents", "the key that strips accents", "data"),
        new_kind("prepend_scheme", "the key that says which texts get a space before them", "data", shares_name=True),
        new_kind("clean_spaces", "the key that drops decoded spaces before punctuation", "data"),
        new_kind("chat_template", "which of the source's two chat templates is meant", "source"),
    )
}

STOP_IDS = new_kind("stop-ids", "a stop token of the source that llama.cpp generates past", "stop", shares_name=True)
EARLY_STOP = new_kind("early-stop", "a token at which llama.cpp stops by its spelling, and the source goes on", "stop")
SUPPRESSED = new_kind("suppress-tokens", "the tokens that the model must not write", "stop")
IDLE_STOP = new_kind("idle-stop", "a stop token of the source that the model should never write", "stop")

POOLING = new_kind("pooling", "how an embedding is made of the tokens' vectors", "data")
PAIR_LAYOUT = new_kind("pair-layout", "the tokens that a reranker gets round a query and a passage", "data")
TYPE_IDS = new_kind("type-ids", "the type ids by which a reranker tells a passage from its query", "data")
POOLER = new_kind("pooler", "the dense layer between a BERT reranker's first token and its classifier", "data")
MAX_SEQ_LENGTH = new_kind("max-seq-length", "the length to which sentence-transformers cuts a text", "source")
DO_LOWER_CASE = new_kind("do-lower-case", "whether sentence-transformers lower-cases a text first", "source")
PROMPTS = new_kind("prompts", "the prompts that sentence-transformers puts before a text", "source")

ABORTS = new_kind("aborts", "unusual texts on which llama.cpp aborts", "loading")

CHAT_REFUSED = new_kind("chat-refused", "whether a conversation can be rendered at all", "chat")
CHAT_ADDED_TOKENS = new_kind("chat-added-tokens", "whether BOS or EOS is added to a prompt", "chat")
CHAT_ENCODING = new_kind("chat-encoding", "the ids of one and the same prompt", "chat")
CHAT_UNCOMPARED = new_kind("chat-uncompared", "conversations, of which none could be compared", "chat")
CHAT_SERVER = new_kind("chat-server", "the prompt, between a real llama-server and our model of it", "chat")
CHAT_SERVER_FAILS = new_kind("chat-server-fails", "whether a real llama-server renders what we expect", "chat")
CHAT_RELEASE = new_kind("chat-release", "the prompt, between an older llama-server and ours", "chat")

SOURCE_WARNING = new_kind("source-warning", "something that the source's own library warns of", "source")
SOURCE_UNREAD = new_kind("source-unread", "files of the source that could not be fetched", "source")
SCORE_PARSING = new_kind("score-parsing", "how the scores of a tokenizer.json are parsed", "source")

MISPLACED_ROWS = new_kind("misplaced-rows", "a marker that has the source's row of another marker", "data")
CHANGED_ROWS = new_kind("changed-rows", "single rows that are not the source's", "data")
OTHER_CHECKPOINT = new_kind("other-checkpoint", "rows of another checkpoint or model than the source", "source")
FINE_TUNE = new_kind("fine-tune", "a reference that looks like the base of which the file is a fine-tune", "source")

ADD_SPECIAL = new_kind("add-special", "which special tokens an engine adds to a text", "engine")
PARSE_SPECIAL = new_kind("parse-special", "whether an engine matches special tokens in a text", "engine")
PADDING = new_kind("padding", "tokens with which an engine fills up a text's ids", "engine")
LENGTH_LIMIT = new_kind("length-limit", "the most ids that an engine gives for a text", "engine")
LEFT_TO_RIGHT = new_kind("left-to-right", "merges that an engine applies by position, and not by rank", "engine")
LONGEST_MATCH = new_kind("longest-match", "whether an engine just takes the longest token that fits", "engine")
CHANGES_TEXT = new_kind("changes-text", "what an engine does to a text first, such as stripping it", "engine")

UNEXPLAINED = {
    "encode": new_kind("encode", "the ids, for no cause that was found", "unexplained"),
    "decode": new_kind("decode", "decoded text, for no cause that was found", "unexplained"),
}
