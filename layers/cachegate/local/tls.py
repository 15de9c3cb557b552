"""A certificate for the local server, because botocore sends a bearer token only over HTTPS."""

import os
import re
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TRUST_VARIABLES = ("AWS_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
"""Each names a file of authorities. All but the last replace all that a client would otherwise trust."""

_RENEW_SECONDS = 300 * 86400
_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----.+?CERTIFICATE-----", re.DOTALL)


class Certificates(NamedTuple):
    authority: Path
    """What clients must trust."""
    server: Path
    """The server's certificate and private key."""


def certificates(folder: Path) -> Certificates:
    """Made once and kept, so that exported settings outlive a restart.

    The authority's own key is thrown away, so nothing else can ever be signed with it.
    """
    paths = Certificates(folder / "ca.pem", folder / "server.pem")
    if not all(path.exists() and time.time() - path.stat().st_mtime < _RENEW_SECONDS for path in paths):
        import trustme  # Slow to import, and needed only the first time.

        authority = trustme.CA(organization_name="Cachegate local server")
        authority.cert_pem.write_to_path(paths.authority)
        paths.server.touch(0o600)
        authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(paths.server)
    return paths


def bundle_with(authority: Path) -> Path:
    """Writes a file with the authority and all those that clients here trust already, so their other calls still work.

    It keeps what the file had, because a client's shell adds its own authorities to it.
    """
    import botocore.session  # Slow to import, and a server without TLS does without it.
    from botocore.exceptions import BotoCoreError
    from botocore.httpsession import get_cert_path

    bundle = authority.with_name("trusted.pem")
    sources = [authority, bundle, ssl.get_default_verify_paths().openssl_cafile, get_cert_path(True)]
    sources += [os.environ.get(name) for name in TRUST_VARIABLES]
    sources += Path(folder).glob("*.0") if (folder := os.environ.get("SSL_CERT_DIR")) else []
    with suppress(BotoCoreError):
        sources.append(botocore.session.get_session().get_config_variable("ca_bundle"))
    found: list[bytes] = []
    for source in filter(None, sources):
        with suppress(OSError):
            found += _CERTIFICATE.findall(Path(str(source)).read_bytes())
    bundle.write_bytes(b"\n".join(dict.fromkeys(found)) + b"\n")
    return bundle
