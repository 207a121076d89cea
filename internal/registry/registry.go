// Package registry serves a store through the pull side of the OCI distribution API.
package registry

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/ticket"
)

// Config says what is served to whom. With no way in, every pull is refused.
type Config struct {
	Backend backend.Backend
	// Anonymous opens the whole store to anyone, and PasswordFile to the users in an htpasswd file.
	Anonymous    bool
	PasswordFile string
	// RescueKeyFile has the key that tickets are checked with.
	RescueKeyFile string
	Log           *slog.Logger
}

// Registry is a read-only registry. It opens the store when that is first needed.
type Registry struct {
	config    Config
	passwords *watched[*passwords]
	rescueKey *watched[ticket.Key]

	opened  atomic.Pointer[store.Store]
	named   cache[imageref.Ref, store.DigestSet]
	damaged cache[digest.Digest, error]
	// keysRefused fails the health check, since only a restart reads keys that were rotated.
	keysRefused atomic.Bool
}

// New checks the files, which are read again whenever they change.
func New(config Config) (g *Registry, err error) {
	g = &Registry{config: config}
	if config.PasswordFile != "" {
		if g.passwords, err = watch(config.Log, parsePasswords, config.PasswordFile); err != nil {
			return nil, fmt.Errorf("invalid password file: %w", err)
		}
	}
	if config.RescueKeyFile != "" {
		if g.rescueKey, err = watch(config.Log, parseRescueKey, config.RescueKeyFile); err != nil {
			return nil, fmt.Errorf("invalid rescue key: %w", err)
		}
	}
	return g, nil
}

func (g *Registry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Docker-Distribution-API-Version", "registry/2.0")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := g.serve(w, r); err != nil {
		g.refuse(w, r, err)
	}
}

func (g *Registry) serve(w http.ResponseWriter, r *http.Request) error {
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		return errReadOnly
	case r.URL.Path == "/healthz" && g.keysRefused.Load():
		return &refusal{http.StatusServiceUnavailable, "UNAVAILABLE", "the store refuses its keys: restart this registry with new ones"}
	case r.URL.Path == "/healthz":
		fmt.Fprintln(w, "ok")
		return nil
	case r.URL.Path == "/v2/" || r.URL.Path == "/v2":
		return g.greet(w, r)
	}
	asked := parseRoute(r.URL.Path)
	if _, isTicket := ticket.Read(asked.name); isTicket && g.rescueKey != nil {
		return g.serveTicket(w, r, asked)
	}
	if err := g.admit(r); err != nil {
		return err
	}
	return g.serveStore(w, r, asked)
}

// greet answers the request from which clients learn whether to log in. One with a ticket need not.
func (g *Registry) greet(w http.ResponseWriter, r *http.Request) error {
	if g.passwords != nil {
		w.Header().Set("WWW-Authenticate", challenge)
	}
	if user, _, _ := r.BasicAuth(); g.rescueKey == nil || g.passwords != nil && user != "" {
		if err := g.admit(r); err != nil {
			return err
		}
	}
	return writeJSON(w, http.StatusOK, "application/json", struct{}{})
}

// admit lets through a request that may read the whole store.
func (g *Registry) admit(r *http.Request) error {
	switch {
	case g.config.Anonymous:
		return nil
	case g.passwords == nil:
		return errDenied
	}
	user, password, given := r.BasicAuth()
	if known, valid := g.passwords.get(); !given || !valid || !known.match(r.Context(), user, password) {
		return errLogin
	}
	return nil
}

func (g *Registry) serveStore(w http.ResponseWriter, r *http.Request, asked route) error {
	if asked.kind == "" {
		return errNoRoute
	}
	s, err := g.store(r.Context())
	if err != nil {
		return err
	}
	if asked.kind == catalogRoute {
		return serveCatalog(w, r, s)
	}
	repository, err := resolve(r, s, asked.name)
	if err != nil {
		return missing(err, errNoRepository)
	}
	switch asked.kind {
	case manifestRoute:
		return serveManifest(w, r, s, repository, asked.target)
	case blobRoute:
		return g.serveBlob(w, r, s, repository, asked.target)
	case referrersRoute:
		return serveReferrers(w, r, s, repository, asked.target)
	default:
		return serveTags(w, r, s, repository, asked.name)
	}
}

func (g *Registry) store(ctx context.Context) (*store.Store, error) {
	if s := g.opened.Load(); s != nil {
		return s, nil
	}
	s, err := store.OpenForReading(ctx, g.config.Backend)
	if err == nil {
		g.opened.Store(s)
	}
	return s, err
}
