package credentials

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// PauseRecheck is how old a Secret may be when it decides whether an image is paused. A paused backlog therefore
	// reads each of its Secrets once in that time, however many images it has.
	PauseRecheck = 5 * time.Minute
	// loginLifetime outlasts a Job and the longest pause that it can ask for.
	loginLifetime = 24 * time.Hour
)

// login is the set of credentials that match an image.
type login struct {
	// id is made from the names and versions of their Secrets, so that it can go into status.
	id string
	// content is a hash of the credentials, and never leaves memory.
	content [sha256.Size]byte
}

func loginOf(matches []match) login {
	if len(matches) == 0 {
		return login{id: work.Anonymous}
	}
	var origins, contents []string
	for _, m := range matches {
		origins = append(origins, m.origin)
		contents = append(contents, fmt.Sprintf("%q:%q", m.Username, m.Password))
	}
	slices.Sort(origins)
	slices.Sort(contents)
	return login{id: kube.Hash(origins...), content: sha256.Sum256(fmt.Append(nil, contents))}
}

// LoginID names the credentials that For returns, for a Job to say which have met a rate limit. It is empty if
// there are none.
func (r *Reader) LoginID(ctx context.Context, store string, ref imageref.Ref, secrets []v1alpha1.SecretReference) (string, error) {
	matches, err := r.match(ctx, store, ref, secrets, secretLifetime)
	if len(matches) == 0 {
		return "", err
	}
	return r.remember(loginOf(matches)).id, nil
}

// remember lets PausedUntil recognise the same credentials in other Secrets.
func (r *Reader) remember(l login) login {
	if _, known := r.logins.Get(l.id); !known {
		r.logins.Set(l.id, l.content, loginLifetime)
	}
	return l
}

// PausedUntil returns when an image's registry may be asked again with the image's credentials, or the zero time if
// it may now. It reads Secrets only if some credentials are paused at that registry, and never for an image that is no longer retried.
func (r *Reader) PausedUntil(ctx context.Context, image *v1alpha1.ClusterImage, store *v1alpha1.ImageStore) (until time.Time, _ error) {
	if len(store.Status.PausedRegistries) == 0 || imagestate.RetriesEnded(image, r.clock.Now()) {
		return time.Time{}, nil
	}
	ref, err := imageref.Parse(image.Spec.Image)
	if err != nil {
		return time.Time{}, nil
	}
	var own login
	for _, pause := range store.Status.PausedRegistries {
		if pause.Host != ref.Host {
			continue
		}
		if pause.Login != "" && own.id == "" {
			matches, err := r.match(ctx, store.Name, ref, SecretsOf(image, store), PauseRecheck)
			if err != nil {
				return time.Time{}, err
			}
			own = r.remember(loginOf(matches))
		}
		content, _ := r.logins.Get(pause.Login)
		if (pause.Login == "" || content == own.content) && pause.Until.After(until) {
			until = pause.Until.Time
		}
	}
	return until, nil
}
