"""Every policy class, by its `_key`: the name that commands and saved files use."""

from fastmnl._utils.registry import Registry

POLICIES = Registry(
    {
        "dualindex": "fastmnl.structured.policies.dualindex:DualIndex",
        "dusa": "fastmnl.structured.policies.dusa:DUSA",
        "ossb": "fastmnl.structured.policies.ossb:OSSB",
        "klucb": "fastmnl.structured.policies.klucb:KLUCB",
        "thompson": "fastmnl.structured.policies.thompson:Thompson",
    }
)
