// Package target pushes blobs, manifests and lists of referrers to registries.
package target

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/httpx"
)

// pushTimeout is long because a registry sends nothing while it commits a large layer.
const pushTimeout = 5 * time.Minute

// Client pushes to registries for one command.
type Client struct {
	registries *distribution.Client
	limits     sync.Map // host → *bodyLimit
}

// NewClient returns a Client. It makes no request.
func NewClient(options distribution.Options) *Client {
	options.Timeouts = httpx.Timeouts{Answer: pushTimeout, Stall: pushTimeout}
	return &Client{registries: distribution.NewClient(options)}
}

// Repository writes to one repository with one credential.
type Repository struct {
	api   *distribution.Repository
	limit *bodyLimit
}

// Open returns a repository. It fails only if the registry cannot be reached.
func (c *Client) Open(ctx context.Context, host, path string, credential distribution.Credential) (*Repository, error) {
	api, err := c.registries.Open(ctx, distribution.Access{Host: host, Path: path, Credential: credential, Push: true})
	limit, _ := c.limits.LoadOrStore(host, &bodyLimit{})
	return &Repository{api, limit.(*bodyLimit)}, err
}

// refused reports whether the registry has answered with an error that a retry would get again. For a look-up, that
// counts as absence, because registries answer with all kinds of status for a repository that does not exist yet. If
// there is a real problem, the push reports it.
func refused(err error) bool {
	status := distribution.RefusalOf(err).Status
	return status != 0 && status != http.StatusRequestTimeout && (status < http.StatusInternalServerError || status == http.StatusNotImplemented)
}
