package registry

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

func serveTags(w http.ResponseWriter, r *http.Request, s *store.Store, repository imageref.Ref, name string) error {
	tags, err := s.Tags(r.Context(), repository)
	if err != nil {
		return notFoundAs(err, errNoRepository)
	}
	if tags, err = page(w, r, tags); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, "application/json", map[string]any{"name": name, "tags": tags})
}

func serveCatalog(w http.ResponseWriter, r *http.Request, s *store.Store) error {
	names, err := s.Repositories(r.Context())
	if err != nil {
		return err
	}
	if names, err = page(w, r, names); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, "application/json", map[string]any{"repositories": names})
}

// page cuts sorted names down to the "n" after "last", and links to the next page if there is one.
func page(w http.ResponseWriter, r *http.Request, names []string) ([]string, error) {
	query := r.URL.Query()
	start, found := slices.BinarySearch(names, query.Get("last"))
	if found {
		start++
	}
	names = append([]string{}, names[start:]...) // an empty page is [], not null
	if !query.Has("n") {
		return names, nil
	}
	n, err := strconv.Atoi(query.Get("n"))
	if err != nil || n < 0 {
		return nil, errPageSize
	}
	if 0 < n && n < len(names) {
		query.Set("last", names[n-1])
		w.Header().Set("Link", fmt.Sprintf(`<%s>; rel="next"`, &url.URL{Path: r.URL.Path, RawQuery: query.Encode()}))
	}
	return names[:min(n, len(names))], nil
}
