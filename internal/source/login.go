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

// Login is a credential for a registry. The zero value is anonymous.
type Login = authn.AuthConfig

// signIn opens a repository with one login. The token is renewed when it expires.
func (p place) signIn(ctx context.Context, login Login) (*Repository, error) {
	auth, paced := authn.Anonymous, p.paceOf(login)
	if login != (Login{}) {
		auth = authn.FromConfig(login)
	}
	scope := "repository:" + p.path + ":pull"
	token := &transport.Token{Token: login.RegistryToken}
	if token.Token == "" && p.usesTokens() {
		var err error
		if token, err = transport.Exchange(ctx, p.Name, auth, paced, []string{scope}, p.challenge); err != nil {
			return nil, p.explainSignIn(p.path, err)
		}
		token.Token = cmp.Or(token.Token, token.AccessToken)
	}
	signed, err := transport.FromToken(p.Name, auth, namingScope{scope, paced}, p.challenge, token)
	if err != nil {
		return nil, p.explainSignIn(p.path, err)
	}
	if p.upstream != "" {
		signed = askingFor{p.upstream, signed}
	}
	base := url.URL{Scheme: "https", Host: p.Name.RegistryStr(), Path: "/v2/" + p.path + "/"}
	if p.challenge.Insecure {
		base.Scheme = "http"
	}
	return &Repository{registry: p.Registry, path: p.path, base: base.String(), client: &http.Client{Transport: signed}, pace: paced}, nil
}

func (r *Registry) explainSignIn(path string, err error) error {
	if errors.As(err, new(*transport.Error)) || errors.As(err, new(*url.Error)) {
		return r.Explain("a token for "+path, err)
	}
	// The library's other errors quote the token service's answer.
	return Unauthorized.Errorf("%s gave no token for %s: its token service is at an address that is not allowed, or its answer is malformed", r.host, path)
}

// namingScope adds the scope to a challenge that has none, as those for an expired token often do.
// The library knows no other, and would renew the token with no access.
type namingScope struct {
	scope string
	next  http.RoundTripper
}

func (t namingScope) RoundTrip(request *http.Request) (*http.Response, error) {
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
