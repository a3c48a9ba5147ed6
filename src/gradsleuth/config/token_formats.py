"""The formats of well-known tokens. Only the patterns of detect-secrets are used, never its online checks."""

import importlib
import json
import os

from gradsleuth.records import secrets

# Its other detectors match ordinary words and digests, or need the text around a token.
_DETECTORS = {
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "jwt": "JwtTokenDetector",
    "mailchimp": "MailchimpDetector",
    "openai": "OpenAIDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
}
_MORE = (
    r"(?:AKIA|ASIA)[0-9A-Z]{16}",  # AWS
    r"AIza[\w-]{35}|ya29\.[\w-]{20}",  # Google
    r"github_pat_\w{22}",
    r"hf_[A-Za-z0-9]{30}",  # Hugging Face
    r"\bsk-(?:(?:ant|proj|svcacct)-[\w-]{20}|[A-Za-z0-9]{20})",  # Anthropic and OpenAI
)


def publish() -> None:
    """Puts the patterns into the environment, because the Python under test does not have the library."""
    if secrets.FORMATS in os.environ:
        return
    patterns = list(_MORE)
    for module, name in _DETECTORS.items():
        detector = getattr(importlib.import_module(f"detect_secrets.plugins.{module}"), name)
        patterns += [pattern.pattern for pattern in detector.denylist]
    os.environ[secrets.FORMATS] = json.dumps([rf"(?:{pattern})[\w-]*" for pattern in patterns])  # To the token's end.
