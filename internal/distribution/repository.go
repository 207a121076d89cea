package distribution

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/manifest"
)

const maxRedirects = 10

var errRedirectLoop = errors.New("too many redirects")

// Repository is a registry's repository, opened with one credential. It is safe for concurrent use.
type Repository struct {
	Access
	// Quota is shared by the registry's repositories that have the same credential.
	Quota *Quota

	registry *registry
	client   *http.Client
}

func newRepository(r *registry, access Access) *Repository {
	limiter := r.limiterFor(access.Credential)
	return &Repository{Access: access, Quota: limiter.quota, registry: r, client: &http.Client{
		Transport: &authorizer{registry: r, access: access, next: limiter, headers: map[audience]string{}},
		CheckRedirect: func(_ *http.Request, via []*http.Request) error {
			if len(via) >= maxRedirects {
				return errRedirectLoop
			}
			return nil
		},
	}}
}

// UsesTokens reports whether the registry is known to have a token service.
func (r *Repository) UsesTokens() bool {
	known := r.registry.challenge.Load()
	return known != nil && known.realm != ""
}

// Request is a request to a repository.
type Request struct {
	Method string
	URL    url.URL
	Header http.Header
	// Subject is what errors say that the request was for.
	Subject string
	// Body opens the Size bytes to send. It is called again whenever the request has to be repeated.
	Body func() (io.ReadCloser, error)
	Size int64
}

// NewRequest returns a request for a path below the repository's own, such as "blobs/uploads/".
func (r *Repository) NewRequest(method, path, subject string) Request {
	request := Request{Method: method, URL: r.registry.base, Header: http.Header{}, Subject: subject}
	request.URL.Path += r.Path + "/" + path
	return request
}

// ManifestRequest returns a request for a manifest, which accepts every kind that can be copied.
func (r *Repository) ManifestRequest(method, tagOrDigest string) Request {
	separator := ":"
	if strings.Contains(tagOrDigest, ":") {
		separator = "@"
	}
	request := r.NewRequest(method, "manifests/"+tagOrDigest, r.Path+separator+tagOrDigest)
	request.Header.Set("Accept", strings.Join(manifest.MediaTypes, ", "))
	return request
}

// BlobRequest returns a request for a blob.
func (r *Repository) BlobRequest(method string, d digest.Digest) Request {
	return r.NewRequest(method, "blobs/"+d.String(), "blob "+d.String()+" of "+r.Path)
}

// Stream sends a request once, and returns the response only if its status is 2xx. All errors, including
// those of reading the body, have a reason and may be published.
func (r *Repository) Stream(ctx context.Context, request Request) (*http.Response, error) {
	explain := func(err error) error { return r.Explain(request, err) }
	outgoing, err := r.prepare(ctx, request)
	if err != nil {
		return nil, err
	}
	response, err := r.client.Do(outgoing)
	if err != nil {
		return nil, explain(err)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		refusal := Refusal{Status: response.StatusCode} // which stands even if the body is cut
		if answer, complete := errors.AsType[*transport.Error](transport.CheckError(response)); complete {
			refusal = refusalOf(answer)
		}
		return nil, refusedError{explainRefusal(r.Access, request.Subject, refusal), refusal}
	}
	response.Body = httpx.ExplainReads(response.Body, explain)
	return response, nil
}

func (r *Repository) prepare(ctx context.Context, request Request) (*http.Request, error) {
	if r.Upstream != "" { // as containerd does, to tell a mirror which registry is meant
		query := request.URL.Query()
		query.Set("ns", r.Upstream)
		request.URL.RawQuery = query.Encode()
	}
	outgoing, err := http.NewRequestWithContext(ctx, request.Method, request.URL.String(), nil)
	if err != nil {
		return nil, RegistryError.Errorf("the address of %s at %s is malformed", request.Subject, r.Host)
	}
	outgoing.Header = request.Header
	if request.Size > 0 {
		outgoing.ContentLength = request.Size
		outgoing.GetBody = request.Body
		outgoing.Body, err = request.Body()
	}
	return outgoing, err
}

// Explain gives a reason and a message to a request that got no answer, or only part of one.
func (r *Repository) Explain(request Request, err error) error {
	return r.registry.explain(request.Subject, err)
}

// Answer is a 2xx response that has been read. Its Body is cut off one byte past the largest manifest.
type Answer struct {
	Status        int
	Header        http.Header
	ContentLength int64
	Body          []byte
	// Location is nil unless the response has a valid one.
	Location *url.URL
}

// Digest returns the Docker-Content-Digest header, or "" if that is not a valid digest.
func (a Answer) Digest() digest.Digest {
	if d := digest.Digest(a.Header.Get("Docker-Content-Digest")); d.Validate() == nil {
		return d
	}
	return ""
}

// Send is Stream for a small answer.
func (r *Repository) Send(ctx context.Context, request Request) (Answer, error) {
	response, err := r.Stream(ctx, request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	answer := Answer{Status: response.StatusCode, Header: response.Header, ContentLength: response.ContentLength}
	answer.Location, _ = response.Location()
	answer.Body, err = io.ReadAll(io.LimitReader(response.Body, manifest.MaxBytes+1))
	return answer, err
}

// Do is Send with retries, for a request that is safe to repeat.
func (r *Repository) Do(ctx context.Context, request Request) (answer Answer, err error) {
	err = r.Retry(ctx, func() error {
		answer, err = r.Send(ctx, request)
		return err
	})
	return answer, err
}
