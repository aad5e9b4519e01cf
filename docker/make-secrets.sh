#!/usr/bin/env bash
# Writes the .env that compose.yaml needs, with new random secrets. It never overwrites one.
set -euo pipefail -o noclobber
umask 077

{
    for name in ADMIN_PASSWORD API_SECRET JWT_SECRET POSTGRES_PASSWORD REDIS_PASSWORD S3_SECRET; do
        echo "$name=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
    done
    echo "FERNET_KEY=$(head -c 32 /dev/urandom | base64 | tr '+/' '-_')"
} >"$(dirname "$0")/.env"
