package distribution

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// Credential is a credential for a registry. The zero value is anonymous.
type Credential = authn.AuthConfig

// challenge is what a WWW-Authenticate header asks for. Without a realm, that is a password.
type challenge struct {
	realm, service string
	scopes         []string
}

var (
	bearerScheme       = regexp.MustCompile(`(?i)(?:^|,)\s*bearer\s+(.*)`)
	basicScheme        = regexp.MustCompile(`(?i)(?:^|,)\s*basic\b`)
	challengeParameter = regexp.MustCompile(`(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))`)
)

// challengeOf returns nil unless the response is a refusal that asks for a token or a password.
func challengeOf(response *http.Response) *challenge {
	if response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
		return nil
	}
	header := strings.Join(response.Header.Values("WWW-Authenticate"), ",")
	if bearer := bearerScheme.FindStringSubmatch(header); bearer != nil {
		parameters := map[string]string{}
		// Backwards, so that the parameters of a later challenge do not replace this one's.
		for _, found := range slices.Backward(challengeParameter.FindAllStringSubmatch(bearer[1], -1)) {
			parameters[strings.ToLower(found[1])] = found[2] + found[3]
		}
		return &challenge{parameters["realm"], parameters["service"], strings.Fields(parameters["scope"])}
	}
	if basicScheme.MatchString(header) {
		return &challenge{}
	}
	return nil
}

// authorizer answers the challenges that one repository's requests meet, each as it comes. Another host, to
// which a request was redirected, is only ever answered anonymously.
type authorizer struct {
	registry *registry
	access   Access
	next     http.RoundTripper

	// mutex is held while a token is fetched, so that concurrent requests share it.
	mutex   sync.Mutex
	headers map[audience]string
}

// audience identifies the requests that can share one Authorization header.
type audience struct {
	// foreignHost is empty for the registry itself.
	foreignHost string
	// mountFrom is a second repository that the request reads.
	mountFrom string
}

// RoundTrip implements http.RoundTripper.
func (a *authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	to := audience{foreignHost: request.URL.Host}
	if a.registry.owns(request.URL) {
		to = audience{mountFrom: request.URL.Query().Get("from")}
	}
	header := a.current(request.Context(), to)
	request = request.Clone(request.Context())
	for fetched := false; ; {
		if header != "" {
			request.Header.Set("Authorization", header)
		}
		response, err := a.next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		asked := challengeOf(response)
		if asked == nil || fetched {
			return response, nil
		}
		refused := header
		if header, fetched, err = a.renew(request.Context(), to, *asked, refused); err == nil && header == refused {
			return response, nil
		}
		discard(response)
		if err != nil {
			return nil, err
		}
		if request, err = rewind(request); err != nil {
			return nil, err
		}
	}
}

// current returns the header to try first. For the first request, it answers the challenge that the registry
// gave elsewhere, or offers the password: some registries hide a private repository without a challenge.
func (a *authorizer) current(ctx context.Context, to audience) string {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if _, known := a.headers[to]; !known && to.foreignHost == "" {
		expected := cmp.Or(a.registry.challenge.Load(), &challenge{})
		// If this fails, the request meets a challenge of its own.
		a.headers[to], _ = a.answer(ctx, to, challenge{realm: expected.realm, service: expected.service})
	}
	return a.headers[to]
}

// renew replaces a refused header. It does not fetch one if another request has done so meanwhile.
func (a *authorizer) renew(ctx context.Context, to audience, asked challenge, refused string) (header string, fetched bool, err error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.headers[to] != refused {
		return a.headers[to], false, nil
	}
	if to.foreignHost == "" {
		a.registry.challenge.Store(&asked)
	}
	if header, err = a.answer(ctx, to, asked); err == nil {
		a.headers[to] = header
	}
	return header, true, err
}

// answer returns the Authorization header for a challenge, or "" if there is nothing to offer.
func (a *authorizer) answer(ctx context.Context, to audience, asked challenge) (string, error) {
	var credential Credential
	if to.foreignHost == "" {
		credential = a.access.Credential
		asked.scopes = a.withOwnScopes(asked.scopes, to.mountFrom)
	}
	switch {
	case credential.RegistryToken != "":
		return "Bearer " + credential.RegistryToken, nil
	case asked.realm != "":
		token, err := a.fetchToken(ctx, credential, asked)
		if err != nil {
			return "", err
		}
		return "Bearer " + token, nil
	case credential.Username != "" || credential.Password != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(credential.Username+":"+credential.Password)), nil
	}
	return "", nil
}

// withOwnScopes adds what the repository needs, since the challenge for an expired token often names nothing.
func (a *authorizer) withOwnScopes(asked []string, mountFrom string) []string {
	scopes := []string{"repository:" + a.access.Path + ":pull"}
	if a.access.Push {
		scopes[0] += ",push"
	}
	if mountFrom != "" {
		scopes = append(scopes, "repository:"+mountFrom+":pull")
	}
	// Some token services read only the first scope, so one that was asked for and is new goes first.
	isOwn := func(scope string) bool {
		return slices.ContainsFunc(scopes, func(own string) bool { return strings.HasPrefix(own, scope) })
	}
	return append(slices.DeleteFunc(slices.Clone(asked), isOwn), scopes...)
}

func (a *authorizer) fetchToken(ctx context.Context, credential Credential, asked challenge) (string, error) {
	// The library's own errors quote the token service's answer.
	unusable := Unauthorized.Errorf("%s gave no token for %s: its token service is at an address that is not allowed, or its answer is malformed", a.access.Host, a.access.Path)
	realm, err := url.Parse(asked.realm)
	if err != nil || realm.Scheme != "https" && (realm.Scheme != "http" || !a.registry.plainHTTP && !a.registry.owns(realm)) {
		return "", unusable
	}
	// A token service may be on a private address, as it may for a node. The transport guards what must not be reached.
	service, err := name.NewRegistry(realm.Host)
	if err != nil {
		return "", unusable
	}
	auth := authn.Anonymous
	if credential != (Credential{}) {
		auth = authn.FromConfig(credential)
	}
	token, err := transport.Exchange(ctx, service, auth, a.next, asked.scopes, &transport.Challenge{
		Scheme: "bearer", Insecure: realm.Scheme == "http", Parameters: map[string]string{"realm": asked.realm, "service": asked.service},
	})
	if answer, answered := errors.AsType[*transport.Error](err); answered {
		return "", explainTokenRefusal(a.access, refusalOf(answer))
	}
	switch {
	case err == nil:
		return cmp.Or(token.Token, token.AccessToken), nil
	case strings.HasPrefix(err.Error(), "no token in"), errors.As(err, new(*json.SyntaxError)), errors.As(err, new(*json.UnmarshalTypeError)):
		return "", unusable
	}
	return "", a.registry.explain("a token for "+a.access.Path, err)
}
