"""Prefixes and credentials. The clouds' libraries get fake credentials, and never look for a metadata server."""

import io
import os
import time
import traceback
from urllib.parse import parse_qs

import httpx
import pytest

import greenroom
from support import run_python
from support.wire import Mock, reply, serving

VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global"
MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            monkeypatch.delenv(name)
    nowhere = str(tmp_path / "none")
    offline = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    }
    files = dict.fromkeys(
        ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_CONFIG_DIR"),
        nowhere,
    )
    places = {
        "AWS_REGION": "eu-west-1",
        "GOOGLE_CLOUD_PROJECT": "p",
        "AZURE_OPENAI_ENDPOINT": "https://r.openai.azure.com/",
    }
    for name, value in (offline | files | places).items():
        monkeypatch.setenv(name, value)


def request_of(name, form="openai", **settings):
    mock = Mock(form, name=name, **settings)
    assert mock.model.complete("hi")["content"] == "ok"
    return mock.requests[0]


@pytest.mark.parametrize(
    ("name", "form", "variable", "url"),
    [
        ("openrouter:a/b", "openai", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1/chat/completions"),
        ("groq:m", "openai", "GROQ_API_KEY", "https://api.groq.com/openai/v1/chat/completions"),
        ("deepseek:m", "openai", "DEEPSEEK_API_KEY", "https://api.deepseek.com/chat/completions"),
        ("mistral:m", "openai", "MISTRAL_API_KEY", "https://api.mistral.ai/v1/chat/completions"),
        ("xai:m", "openai", "XAI_API_KEY", "https://api.x.ai/v1/chat/completions"),
        ("together:m", "openai", "TOGETHER_API_KEY", "https://api.together.xyz/v1/chat/completions"),
        ("azure:prod", "openai", "AZURE_OPENAI_API_KEY", "https://r.openai.azure.com/openai/v1/responses"),
        (
            "azure:DeepSeek-V4",
            "openai",
            "AZURE_OPENAI_API_KEY",
            "https://r.openai.azure.com/openai/v1/chat/completions",
        ),
        (
            "bedrock:anthropic.claude-sonnet-5-6",
            "anthropic",
            "AWS_BEARER_TOKEN_BEDROCK",
            f"{MANTLE}/anthropic/v1/messages",
        ),
        ("bedrock:openai.gpt-6.1-sol", "openai", "AWS_BEARER_TOKEN_BEDROCK", f"{MANTLE}/openai/v1/responses"),
        ("bedrock:deepseek.v3.2", "openai", "AWS_BEARER_TOKEN_BEDROCK", f"{MANTLE}/v1/chat/completions"),
    ],
)
def test_a_prefix_has_its_own_address_and_key(monkeypatch, name, form, variable, url):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://elsewhere.test")
    monkeypatch.setenv(variable, "its-own")
    request = request_of(name, form)
    assert (request.url, request.headers["authorization"]) == (url, "Bearer its-own")
    assert "its-own" not in str(request_of(name, form, base_url="https://other.test").headers.raw)


def test_vertex_names_the_project_the_location_and_the_maker(monkeypatch):
    request = request_of("vertex:gemini-3.8-flash", "gemini", api_key="token")
    assert request.url == f"{VERTEX}/publishers/google/models/gemini-3.8-flash:generateContent"
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "us-east5")
    request = request_of("vertex:claude-sonnet-5-6", "anthropic", api_key="token", stream=True)
    assert request.url.host == "us-east5-aiplatform.googleapis.com"
    assert request.url.path.endswith("/us-east5/publishers/anthropic/models/claude-sonnet-5-6:streamRawPredict")
    assert request.headers["authorization"] == "Bearer token"
    assert b"anthropic_version" in request.content and b'"model"' not in request.content


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [
        ("azure:m", "AZURE_OPENAI_ENDPOINT", ""),
        ("bedrock:m", "AWS_REGION", "a.test/"),
        ("vertex:m", "GOOGLE_CLOUD_PROJECT", ""),
        ("vertex:m", "GOOGLE_CLOUD_LOCATION", "a.test/"),
    ],
)
def test_a_cloud_says_which_variable_it_needs(monkeypatch, name, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(greenroom.UsageError, match=variable):
        greenroom.model(name)


@pytest.mark.parametrize(
    ("base_url", "gets_key"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("https://gateway.test/other", True),
        ("https://gateway.test:8443/v1", False),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.other.test/v1", False),
        ("http://127.0.0.1:9/v1", False),
    ],
)
def test_the_environments_key_goes_only_to_its_vendor_or_the_environments_url(monkeypatch, base_url, gets_key):
    monkeypatch.setenv("OPENAI_API_KEY", "from-variable")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.test/v1")
    assert ("authorization" in request_of("openai:m", base_url=base_url).headers) == gets_key


def test_a_server_that_wants_the_withheld_key_says_how_to_give_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-variable")
    with pytest.raises(greenroom.AuthenticationError, match=r"pass api_key.*OPENAI_BASE_URL"):
        Mock("openai", httpx.Response(401), base_url="https://other.test").model.complete("hi")


def test_a_new_prefix_can_be_replaced_and_then_has_none_of_the_vendors_credentials():
    program = """
        import os, sys, greenroom
        os.environ["GROQ_API_KEY"] = "for-groq"
        greenroom.register_provider("groq", "openai", base_url=sys.argv[1])
        print(greenroom.model("groq:m").complete("hi")["content"])
    """
    with serving(lambda handler: reply("openai", False, [str(handler.headers["authorization"])])) as url:
        assert run_python(program, url) == "None\n"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_key_function_is_called_for_each_attempt_and_its_keys_reach_no_error(is_async):
    keys = iter(["first-secret", "second-secret"])

    async def later():
        return next(keys)

    busy, refused = httpx.Response(503, headers={"retry-after": "0"}), httpx.Response(401, text="Bad: second-secret")
    mock = Mock("anthropic", busy, refused, api_key=later if is_async else lambda: next(keys), max_retries=1)
    with pytest.raises(greenroom.AuthenticationError, match=r"Bad: \[key\]") as caught:
        mock.model.complete("hi")
    assert [request.headers["x-api-key"] for request in mock.requests] == ["first-secret", "second-secret"]
    assert "-secret" not in "".join(traceback.format_exception(caught.value))


def test_a_key_function_that_fails_is_an_authentication_error():
    with pytest.raises(greenroom.AuthenticationError, match="ZeroDivisionError"):
        Mock("openai", api_key=lambda: 1 / 0).model.complete("hi")


class Renewing(httpx.Auth):
    def auth_flow(self, request):
        request.headers["authorization"] = "old"
        if (yield request).status_code == 200:
            request.headers["authorization"] = "new"
            yield request


@pytest.mark.parametrize("length", [1, 1_100_000])
def test_an_auth_can_send_a_request_again_on_the_shared_transport(length):
    def answer(handler):
        return reply(
            "openai", False, [f"{handler.headers['authorization']} {len(handler.body['messages'][0]['content'])}"]
        )

    with serving(answer) as url:
        got = greenroom.model("openai:m", base_url=url, auth=Renewing()).complete("x" * length)
    assert got["content"] == f"new {length}"


def test_bedrock_signs_with_the_current_aws_credentials(monkeypatch):
    auth, requests = pytest.importorskip("botocore.auth"), pytest.importorskip("botocore.awsrequest")
    from botocore.credentials import Credentials

    for key_id in ("FIRST", "SECOND"):
        for name, value in {"ACCESS_KEY_ID": key_id, "SECRET_ACCESS_KEY": "fake", "SESSION_TOKEN": "session"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        request = request_of("bedrock:anthropic.claude-sonnet-5-6", "anthropic")
        assert f"Credential={key_id}/" in request.headers["authorization"]
    signed = {name: request.headers[name] for name in ("content-type", "x-amz-date", "x-amz-security-token")}
    received = requests.AWSRequest("POST", str(request.url), signed, request.content)
    received.context["timestamp"] = signed["x-amz-date"]
    signer = auth.SigV4Auth(Credentials("SECOND", "fake", "session"), "bedrock-mantle", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(received, signer.canonical_request(received)), received)
    assert request.headers["authorization"].endswith(f"Signature={signature}")
    assert "authorization" not in request_of("bedrock:m", base_url="https://other.test").headers


def test_vertex_refreshes_a_token_that_has_expired_and_shares_one_that_has_not(monkeypatch):
    google_auth, requests = pytest.importorskip("google.auth"), pytest.importorskip("requests")
    from google.oauth2.credentials import Credentials

    def issue(adapter, request, **_):
        assert parse_qs(request.body.decode())["refresh_token"] == ["fake"]
        response = requests.Response()
        response.status_code, response.raw = 200, io.BytesIO(b'{"access_token": "%b", "expires_in": %d}' % next(tokens))
        return response

    tokens = iter([(b"brief", 1), (b"lasting", 3600)])
    fake = Credentials(None, "fake", token_uri="http://127.0.0.1:9/token", client_id="fake", client_secret="fake")
    monkeypatch.setattr(google_auth, "default", lambda scopes: (fake, None))
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", issue)
    sent = [request_of("vertex:gemini-3.8-flash", "gemini").headers["authorization"] for _ in range(3)]
    assert sent == ["Bearer brief", "Bearer lasting", "Bearer lasting"]


def test_azure_without_a_key_uses_entra_tokens_until_they_expire(monkeypatch):
    identity = pytest.importorskip("azure.identity")
    from azure.core.credentials import AccessToken

    tokens = iter([AccessToken("brief", int(time.time()) + 1), AccessToken("lasting", int(time.time()) + 3600)])

    class Fake:
        def get_token(self, *scopes, **_):
            return next(tokens)

    monkeypatch.setattr(identity, "DefaultAzureCredential", Fake)
    sent = [request_of("azure:prod").headers["authorization"] for _ in range(3)]
    assert sent == ["Bearer brief", "Bearer lasting", "Bearer lasting"]
