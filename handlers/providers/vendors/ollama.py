"""`ollama:`, whose key is for its cloud."""

from dataclasses import replace

from greenroom.handlers.providers.formats.ollama import Ollama
from greenroom.handlers.providers.vendors.vendor import Vendor

OLLAMA = replace(Vendor.of(Ollama), hosts=r"ollama\.com")
