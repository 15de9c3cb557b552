"""Issuers that give tokens to the public, and what keeps an identity from one of them to one organization."""

import re
from collections.abc import Collection

_GITHUB = "token.actions.githubusercontent.com"
_NARROWING_CLAIMS = {
    _GITHUB: ("repository_owner_id", "repository_owner", "repository_id", "repository", "enterprise_id", "enterprise"),
    "gitlab.com": ("namespace_id", "namespace_path", "project_id", "project_path"),
    "agent.buildkite.com": ("organization_id", "organization_slug"),
    "app.terraform.io": ("terraform_organization_id", "terraform_organization_name"),
    "api.pulumi.com/oidc": ("org",),
    "oidc.vercel.com": ("owner_id", "owner", "project_id"),
    "oidc.circleci.com": ("oidc.circleci.com/org-id", "oidc.circleci.com/project-id"),
    "accounts.google.com": ("hd", "email"),
    # Entra's tenant of personal accounts.
    "login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0": ("oid",),
    "sts.windows.net/9188040d-6c67-4c5b-b112-36a304b66dad": ("oid",),
    "slack.com": ("https://slack.com/team_id",),
} | dict.fromkeys(
    (
        "api.login.yahoo.com", "appleid.apple.com", "auth.openai.com", "cognito-identity.amazonaws.com", "discord.com",
        "facebook.com", "huggingface.co", "id.twitch.tv/oauth2", "linkedin.com/oauth", "login.live.com",
        "login.salesforce.com", "oauth2.sigstore.dev/auth",
        *(f"login.microsoftonline.com/{tenant}/v2.0" for tenant in ("common", "consumers", "organizations")),
    ),
    (),
)  # fmt: skip
"""By issuer, the claims that only one organization's tokens can have a given value of."""

_NAMES_ITS_OWNER = re.compile(
    r"([^*]*:)?(repo|repository(_owner)?(_id)?|enterprise|project_(path|id)|org|organization|owner|(job_)?workflow_ref)"
    r":[^*:/@]+([:/@]|$)"
)
_GITHUB_ADVICE = (
    "`repo:acme/*` does, and `repo:acme@123/*` for repositories made since July 2026. Or leave the subject out, and "
    'set claims = { repository_owner_id = "123" }, which fits both'
)


def refusal(issuer: str, subject: str, claims: Collection[str]) -> str | None:
    """Why an identity would admit the public, if it would."""
    name = re.sub(r"^https://(www\.)?|:443\b|/+$", "", issuer.lower())
    narrowing = _NARROWING_CLAIMS.get(name)
    # Anyone can have GitHub write a subject such as `environment:prod`.
    is_one_subject = "*" not in subject and name != _GITHUB
    if narrowing is None or is_one_subject or _NAMES_ITS_OWNER.match(subject) or set(narrowing) & set(claims):
        return None
    problem = f"Anyone can get a token from {issuer}, so the subject must"
    if name == _GITHUB:
        return f"{problem} name your organization in full before any *, as {_GITHUB_ADVICE}."
    with_claims = f" Or narrow it with `claims`, by {' or '.join(narrowing)}." if narrowing else ""
    return f"{problem} be one caller's, or name your organization in full before any *.{with_claims}"
