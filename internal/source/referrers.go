package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/manifest"
)

var nextLink = regexp.MustCompile(`<([^>]*)>[^,]*\brel="?next\b`)

// Attachments finds the signatures, attestations and SBOMs of a manifest. It asks the referrers API, its fallback
// tag and cosign's tags concurrently. If one fails, it returns the error with what the others found. A referrer
// that two of them name is listed twice.
func (r *Repository) Attachments(ctx context.Context, subject digest.Digest) ([]manifest.Attachment, error) {
	tags := append(manifest.CosignTags(subject), manifest.FallbackTag(subject))
	found := make([][]manifest.Attachment, len(tags)+1)
	errs := make([]error, len(tags)+1)
	var group sync.WaitGroup
	for i, tag := range tags {
		group.Go(func() { found[i], errs[i] = r.attachedByTag(ctx, subject, tag) })
	}
	found[len(tags)], errs[len(tags)] = r.referrers(ctx, subject)
	group.Wait()
	return slices.Concat(found...), cmp.Or(errs...)
}

// hasNone reports whether a look-up was refused in one of the ways in which registries say that they have no
// such tag, or no referrers API. Even a denial means that, since the same credential has read the image.
func hasNone(err error) bool {
	return slices.Contains([]int{
		http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone,
		http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusNotImplemented,
	}, distribution.RefusalOf(err).Status)
}

func (r *Repository) attachedByTag(ctx context.Context, subject digest.Digest, tag string) ([]manifest.Attachment, error) {
	d, err := r.tagDigest(ctx, tag)
	// Some people tag an image with its own digest.
	if hasNone(err) || d == subject {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if attachment := (manifest.Attachment{Subject: subject, Digest: d, Tag: tag}); !attachment.IsList() {
		return []manifest.Attachment{attachment}, nil
	}
	list, err := r.Manifest(ctx, d)
	if err != nil {
		return nil, err
	}
	return asReferrers(subject, list.Children)
}

func (r *Repository) tagDigest(ctx context.Context, tag string) (digest.Digest, error) {
	if d, err := r.headDigest(ctx, tag); err != nil || d != "" {
		return d, err
	}
	m, err := r.manifest(ctx, tag, "", finishReserveDivisor)
	if err != nil {
		return "", err
	}
	return m.Digest, nil
}

func (r *Repository) referrers(ctx context.Context, subject digest.Digest) ([]manifest.Attachment, error) {
	var entries []ocispec.Descriptor
	query := ""
	for pages := 1; ; pages++ {
		page, next, err := r.referrersPage(ctx, subject, query)
		if err != nil {
			return nil, err
		}
		if entries = append(entries, page...); max(pages, len(entries)) > manifest.MaxAttachments {
			return nil, manifest.TooLarge.Errorf("%s is over the limit of %d attachments", subject, manifest.MaxAttachments)
		}
		if query = next; query == "" {
			return asReferrers(subject, entries)
		}
	}
}

// referrersPage fetches one page of referrers. It keeps only the query of the link to the next page, so that the
// registry cannot point the next request at another host or path.
func (r *Repository) referrersPage(ctx context.Context, subject digest.Digest, query string) (entries []ocispec.Descriptor, next string, err error) {
	request := r.api.NewRequest(http.MethodGet, "referrers/"+subject.String(), "the referrers of "+r.api.Path+"@"+subject.String())
	request.URL.RawQuery = query
	request.Header.Set("Accept", ocispec.MediaTypeImageIndex)
	answer, err := r.api.Do(ctx, request)
	if webPage := strings.HasPrefix(answer.Header.Get("Content-Type"), "text/html"); query == "" && (hasNone(err) || err == nil && webPage) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	var index ocispec.Index
	next, err = nextQuery(answer.Header)
	if errors.Join(err, json.Unmarshal(answer.Body, &index)) != nil {
		return nil, "", manifest.Invalid.Errorf("the list of referrers of %s is malformed, or over %d bytes a page", subject, manifest.MaxBytes)
	}
	return index.Manifests, next, nil
}

func nextQuery(header http.Header) (string, error) {
	link := nextLink.FindStringSubmatch(strings.Join(header.Values("Link"), ","))
	if link == nil {
		return "", nil
	}
	address, err := url.Parse(link[1])
	if err != nil || address.RawQuery == "" {
		return "", errors.New("a link that cannot be followed")
	}
	return address.RawQuery, nil
}

func asReferrers(subject digest.Digest, entries []ocispec.Descriptor) (found []manifest.Attachment, err error) {
	for _, entry := range entries {
		if referrer := (manifest.Attachment{Subject: subject, Digest: entry.Digest}); referrer.Valid() {
			found = append(found, referrer)
		} else {
			err = manifest.Invalid.Errorf("a referrer of %s has the invalid digest %.80q", subject, entry.Digest)
		}
	}
	return found, err
}
