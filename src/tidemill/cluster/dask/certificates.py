"""The key and certificate of an embedded cluster. Dask's own would expire after a year, under a running `up`."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from distributed import Security

# The key dies with its cluster, so no setting of the clock should void it. This end is X.509's word for "never".
_START, _END = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def new_security() -> Security:
    """One new key, in memory, for the scheduler, the workers and the clients."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tidemill")])
    signed = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), _START, _END
    ).sign(key, SHA256())
    texts = {
        "cert": signed.public_bytes(Encoding.PEM).decode(),
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    }
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=texts["cert"],
        **{f"tls_{role}_{part}": text for role in roles for part, text in texts.items()},
    )
