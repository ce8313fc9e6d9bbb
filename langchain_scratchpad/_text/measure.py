"""A text's size in tokens, and its fingerprint."""

import hashlib
import json


def estimate_tokens(text: str) -> int:
    """Go by bytes, which also track the higher cost of text that is not Latin."""
    size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
    return (size + 3) // 4


def digest(value: object) -> str:
    """Return a short fingerprint of a JSON value."""
    text = value if isinstance(value, str) else "\0" + json.dumps(value, sort_keys=True)
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()
