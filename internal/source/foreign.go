package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/imagevault/imagevault/internal/httpx"
)

// Foreign streams a layer from a URL in its descriptor. It sends no credentials. Errors name only the host,
// because the rest of a URL may be a secret. The caller checks the bytes.
func (c *Client) Foreign(ctx context.Context, location string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil || request.URL.Host == "" {
		return nil, errors.New("its URL is malformed")
	}
	request.URL.User = nil
	host := request.URL.Host
	explain := func(err error) error { return fmt.Errorf("cannot read it from %.80q: %s", host, httpx.Cause(err)) }
	client := http.Client{Transport: foreignTransport{c}}
	response, err := client.Do(request)
	if err != nil {
		return nil, explain(err)
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%.80q answered HTTP %d", host, response.StatusCode)
	}
	return httpx.ExplainReads(response.Body, explain), nil
}

// foreignTransport checks the host and scheme of every request, including each redirect.
type foreignTransport struct{ client *Client }

func (t foreignTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.check(request.URL); err != nil {
		return nil, err
	}
	return t.client.registries.Transport.RoundTrip(request)
}

func (t foreignTransport) check(address *url.URL) error {
	switch c := t.client; {
	case c.NodeLocal(address.Host):
		return errors.New("the host is local to a node")
	case address.Scheme == "https", address.Scheme == "http" && c.registries.PlainHTTP(address.Host):
		return nil
	}
	return errors.New("only HTTPS is allowed for this host")
}
