// Package registry serves a store through the pull side of the OCI distribution API.
package registry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/ticket"
	"github.com/imagevault/imagevault/internal/waiting"
)

// Config says what is served to whom. If it grants no access, every pull is refused.
type Config struct {
	Backend backend.Backend
	// Anonymous opens the whole store to anyone, and PasswordFile to the users in an htpasswd file.
	Anonymous    bool
	PasswordFile string
	// PublicOnly lets anyone pull the images that needed no credentials at their source.
	PublicOnly bool
	// RescueKeyFile has the key that tickets are checked with.
	RescueKeyFile string
	// Store names the ImageStore that Backend is. It may be empty for the default one.
	Store string
	// Peer, if set, returns the host and port of the registry of another ImageStore. Tickets for that store are passed
	// on to it, and requests without a ticket to the default store.
	Peer func(store string) string
	Log  *slog.Logger
}

// Registry is a read-only registry. It opens the store when that is first needed.
type Registry struct {
	config    Config
	passwords *watched[*passwords]
	rescueKey *watched[ticket.Key]
	logWait   waiting.Observer
	downloads *downloadQueue
	// forwards is a separate queue, so that another store that hangs cannot block this one's downloads.
	forwards *downloadQueue

	opened      atomic.Pointer[store.Store]
	descendants cache[imageref.Ref, store.DigestSet]
	public      cache[imageref.Ref, publicPart]
	damaged     cache[digest.Digest, error]
	// keysRefused fails the health check, since only a restart reads keys that were rotated.
	keysRefused atomic.Bool
	// ready is what WatchStore has found.
	ready atomic.Bool
}

// New returns a registry after validating its files. They are read again whenever they change.
func New(config Config) (g *Registry, err error) {
	g = &Registry{config: config}
	g.logWait = waiting.Log(g.errorLog())
	g.downloads = newDownloadQueue(maxDownloads, maxWaitingBytes, stallTimeout)
	g.forwards = newDownloadQueue(maxDownloads, maxWaitingBytes, stallTimeout)
	g.forwards.room = g.downloads.room
	g.config.Store = cmp.Or(config.Store, ticket.DefaultStore)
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
	r = r.WithContext(waiting.WithObserver(r.Context(), g.logWait))
	if err := g.serve(w, r); err != nil {
		g.writeError(w, r, err)
	}
}

func (g *Registry) serve(w http.ResponseWriter, r *http.Request) error {
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		return errReadOnly
	case r.URL.Path == "/healthz" && g.keysRefused.Load():
		return &apiError{http.StatusServiceUnavailable, "UNAVAILABLE", "the store refuses its keys: restart this registry with new ones"}
	case r.URL.Path == "/readyz" && g.config.Peer != nil && !g.ready.Load():
		return errNotReady
	case r.URL.Path == "/healthz" || r.URL.Path == "/readyz" && g.config.Peer != nil:
		fmt.Fprintln(w, "ok")
		return nil
	case r.URL.Path == "/v2/" || r.URL.Path == "/v2":
		return g.serveBase(w, r)
	}
	req := parseRoute(r.URL.Path)
	if _, isTicket := ticket.Read(req.name); isTicket && g.rescueKey != nil {
		return g.serveTicket(w, r, req)
	}
	if err := g.authorize(r); err != nil && g.config.PublicOnly {
		return g.servePublic(w, r, req)
	} else if err != nil {
		return err
	}
	if g.config.Store != ticket.DefaultStore {
		return g.forward(w, r, req, ticket.DefaultStore)
	}
	return g.withStore(w, r, req, g.serveStore)
}

// serveBase answers GET /v2/, from which clients learn whether to authenticate. It must succeed without
// credentials if tickets are accepted, or public images served.
func (g *Registry) serveBase(w http.ResponseWriter, r *http.Request) error {
	if g.passwords != nil {
		w.Header().Set("WWW-Authenticate", challenge)
	}
	if user, _, _ := r.BasicAuth(); g.rescueKey == nil && !g.config.PublicOnly || g.passwords != nil && user != "" {
		if err := g.authorize(r); err != nil {
			return err
		}
	}
	return writeJSON(w, http.StatusOK, "application/json", struct{}{})
}

// authorize returns nil if the request may read the whole store.
func (g *Registry) authorize(r *http.Request) error {
	switch {
	case g.config.Anonymous:
		return nil
	case g.passwords == nil:
		return errDenied
	}
	user, password, given := r.BasicAuth()
	if known, valid := g.passwords.get(); !given || !valid || !known.match(r.Context(), user, password) {
		return errUnauthorized
	}
	return nil
}

// withStore serves a request from the opened store, once it has its turn.
func (g *Registry) withStore(w http.ResponseWriter, r *http.Request, req route, serve func(http.ResponseWriter, *http.Request, route, *store.Store) error) error {
	if req.kind == "" {
		return errNoRoute
	}
	leave, err := g.downloads.enter(r, req)
	if err != nil {
		return err
	}
	defer leave()
	s, err := g.store(r.Context())
	if err != nil {
		return err
	}
	return serve(w, r, req, s)
}

func (g *Registry) serveStore(w http.ResponseWriter, r *http.Request, req route, s *store.Store) error {
	if req.kind == catalogRoute {
		return serveCatalog(w, r, s.Repositories)
	}
	repository, err := resolve(r, s, req.name)
	if err != nil {
		return notFoundAs(err, errNoRepository)
	}
	switch req.kind {
	case manifestRoute:
		return serveManifest(w, r, s, repository, req.target)
	case blobRoute:
		return g.serveBlob(w, r, s, repository, req.target)
	case referrersRoute:
		return serveReferrers(w, r, s, repository, req.target)
	default:
		return serveTags(w, r, req.name, func(ctx context.Context) ([]string, error) { return s.Tags(ctx, repository) })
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

const (
	manifestRoute  = "manifests"
	blobRoute      = "blobs"
	referrersRoute = "referrers"
	tagsRoute      = "tags"
	catalogRoute   = "_catalog"
)

// route is a request's path, /v2/<name>/<kind>/<target>, not yet validated. It is empty for a path that is
// not part of the API.
type route struct{ name, kind, target string }

// parseRoute parses from the end, because a repository's name may contain "blobs" or "manifests".
func parseRoute(urlPath string) route {
	rest, versioned := strings.CutPrefix(urlPath, "/v2/")
	if !versioned {
		return route{}
	}
	if rest == catalogRoute {
		return route{kind: catalogRoute}
	}
	rest, target := path.Split(rest)
	name, kind := path.Split(strings.TrimSuffix(rest, "/"))
	if kind == manifestRoute || kind == blobRoute || kind == referrersRoute || kind == tagsRoute && target == "list" {
		return route{strings.TrimSuffix(name, "/"), kind, target}
	}
	return route{}
}

// resolve returns the repository of a request. The name is either as stored, or as containerd sends it to
// a mirror, with the host in the "ns" parameter.
func resolve(r *http.Request, s *store.Store, name string) (imageref.Ref, error) {
	host := r.URL.Query().Get("ns")
	if host == "" {
		return s.ResolveRepository(r.Context(), name)
	}
	ref, err := imageref.Parse(host + "/" + name)
	if err != nil || ref.Repository() != host+"/"+name {
		return imageref.Ref{}, errNoRepository
	}
	return ref.At(""), nil
}
