package main

import (
	"context"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
)

// plainHTTP allows the given hosts to do without TLS, and loopback too, as Docker does.
func plainHTTP(hosts []string) func(string) bool {
	return func(host string) bool {
		name := (&url.URL{Host: host}).Hostname()
		address, _ := netip.ParseAddr(name)
		return slices.Contains(hosts, host) || name == "localhost" || address.IsLoopback()
	}
}

func dockerCredentials(ctx context.Context, ref imageref.Ref) ([]distribution.Credential, error) {
	host, path, _ := strings.Cut(ref.Repository(), "/")
	registry, err := name.NewRegistry(host)
	if err != nil {
		return nil, err
	}
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, registry.Repo(path))
	if err != nil || auth == authn.Anonymous {
		return nil, err
	}
	credentials, err := authn.Authorization(ctx, auth)
	if err != nil {
		return nil, err
	}
	return []distribution.Credential{*credentials}, nil
}

// destination is where restore pushes to.
type destination struct {
	host, prefix string
	plainHTTP    func(host string) bool
}

func parseDestination(text string) (destination, error) {
	to := destination{plainHTTP: plainHTTP(nil)}
	if rest, ok := strings.CutPrefix(text, "http://"); ok {
		text = rest
		to.plainHTTP = func(string) bool { return true }
	} else if rest, ok := strings.CutPrefix(text, "https://"); ok {
		text = rest
		to.plainHTTP = nil
	}
	text = strings.TrimSuffix(text, "/")
	to.host, to.prefix, _ = strings.Cut(text, "/")
	// A bare word would mean a Docker Hub account to whoever pulls the result.
	if ref, err := imageref.Parse(text + "/host/path"); err != nil || ref.Host != to.host {
		return destination{}, errors.New("--to needs [http://]REGISTRY[/PREFIX], such as registry.example.com/restored or registry:5000")
	}
	return to, nil
}
