"""Keep every library on this machine, apart from downloading a tokenizer by name."""

import os

os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
)
for name in ("DAGSTER_HOME", "PRETOK_RECIPE", "PRETOK_OUT", "PRETOK_WORKERS", "PRETOK_CLUSTER"):
    os.environ.pop(name, None)
