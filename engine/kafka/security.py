"""Kafka's dotted settings, given once, for both clients: librdkafka as they are, and aiokafka translated."""

import ssl
from collections.abc import Mapping
from typing import Any

from engine.errors import EngineError

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_TRANSLATED = {
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
}


def checked(given: Mapping[str, object]) -> dict[str, str]:
    """The settings as text. Refuses any mix that would connect with less protection than was asked for."""
    settings = {
        name.replace("sasl.mechanisms", "sasl.mechanism"): str(value).lower()
        if isinstance(value, bool)
        else str(value)
        for name, value in given.items()
    }
    protocol = settings["security.protocol"] = settings.get("security.protocol", "PLAINTEXT").upper()
    if protocol not in _PROTOCOLS:
        raise _bad(f"security.protocol must be one of {', '.join(_PROTOCOLS)}")
    for name in settings:
        family = name.partition(".")[0].upper()
        if family in ("SSL", "SASL") and name not in _TRANSLATED:
            raise _bad(f"{name} is not supported; the security settings are {', '.join(sorted(_TRANSLATED))}")
        if family in ("SSL", "SASL") and family not in protocol:
            raise _bad(f"{name} is set, but security.protocol is {protocol}, which would ignore it")
    if "SASL" in protocol:
        settings["sasl.mechanism"] = settings.get("sasl.mechanism", "").upper()
        if settings["sasl.mechanism"] not in _MECHANISMS:
            raise _bad(f"{protocol} needs sasl.mechanism, one of {', '.join(_MECHANISMS)}")
        if not (settings.get("sasl.username") and settings.get("sasl.password")):
            raise _bad(f"{protocol} needs sasl.username and sasl.password")
    return settings


def for_aiokafka(settings: Mapping[str, str]) -> dict[str, Any]:
    protocol = settings["security.protocol"]
    return {
        "security_protocol": protocol,
        "ssl_context": _context(settings) if "SSL" in protocol else None,
        "sasl_mechanism": settings.get("sasl.mechanism", "PLAIN"),
        "sasl_plain_username": settings.get("sasl.username"),
        "sasl_plain_password": settings.get("sasl.password"),
    }


def _context(settings: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context(
        cafile=settings.get("ssl.ca.location"), cadata=settings.get("ssl.ca.pem")
    )
    context.check_hostname = settings.get("ssl.endpoint.identification.algorithm", "https").lower() != "none"
    if certificate := settings.get("ssl.certificate.location"):
        context.load_cert_chain(
            certificate, settings.get("ssl.key.location"), settings.get("ssl.key.password", "")
        )
    if settings.get("enable.ssl.certificate.verification") == "false":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _bad(detail: str) -> EngineError:
    return EngineError("kafka_setting", detail)
