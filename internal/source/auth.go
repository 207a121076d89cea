package source

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// Credential is a credential for a registry. The zero value is anonymous.
type Credential = authn.AuthConfig

// authenticate opens the repository with one credential. The token is renewed when it expires.
func (e endpoint) authenticate(ctx context.Context, credential Credential) (*Repository, error) {
	limiter := e.limiterFor(credential)
	auth := authn.Anonymous
	if credential != (Credential{}) {
		auth = authn.FromConfig(credential)
	}
	scope := "repository:" + e.path + ":pull"
	token := &transport.Token{Token: credential.RegistryToken}
	if token.Token == "" && e.usesTokens() {
		var err error
		if token, err = transport.Exchange(ctx, e.Name, auth, limiter, []string{scope}, e.challenge); err != nil {
			return nil, e.explainAuthError(e.path, err)
		}
		token.Token = cmp.Or(token.Token, token.AccessToken)
	}
	authorized, err := transport.FromToken(e.Name, auth, scopeTransport{scope, limiter}, e.challenge, token)
	if err != nil {
		return nil, e.explainAuthError(e.path, err)
	}
	if e.upstream != "" {
		authorized = mirrorTransport{e.upstream, authorized}
	}
	base := url.URL{Scheme: "https", Host: e.Name.RegistryStr(), Path: "/v2/" + e.path + "/"}
	if e.challenge.Insecure {
		base.Scheme = "http"
	}
	return &Repository{registry: e.Registry, path: e.path, base: base.String(), client: &http.Client{Transport: authorized}, limiter: limiter}, nil
}

func (r *Registry) explainAuthError(path string, err error) error {
	if errors.As(err, new(*transport.Error)) || errors.As(err, new(*url.Error)) {
		return r.Explain("a token for "+path, err)
	}
	// The library's other errors quote the token service's answer.
	return Unauthorized.Errorf("%s gave no token for %s: its token service is at an address that is not allowed, or its answer is malformed", r.host, path)
}

// scopeTransport adds the scope to a Bearer challenge that has none, as is common for an expired token.
// go-containerregistry takes the scope only from the challenge, and would renew the token with no access.
type scopeTransport struct {
	scope string
	next  http.RoundTripper
}

func (t scopeTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	challenge := response.Header.Get("WWW-Authenticate")
	if lower := strings.ToLower(challenge); strings.HasPrefix(lower, "bearer ") && !strings.Contains(lower, "scope=") {
		response.Header.Set("WWW-Authenticate", challenge+`,scope="`+t.scope+`"`)
	}
	return response, nil
}
