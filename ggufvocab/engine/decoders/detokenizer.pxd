cdef struct Piece:
    unsigned char text[15]
    unsigned char state  # 0 until the piece is known, then its length plus one, or LONG for a piece kept in a dict

cdef struct Joined:
    char* text
    Py_ssize_t size, room
    bint allocated
    bint interrupted  # a token with no text stands inside a character
