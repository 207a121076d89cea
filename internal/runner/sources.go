package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/imagevault/imagevault/internal/cloud"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/work"
)

// maxWait is short, because a Job that waits keeps a slot from other registries.
const maxWait = 10 * time.Second

// SourceClient returns a client for the registries of an order.
func (s *Session) SourceClient(registries work.Registries) *source.Client {
	mirrors := map[string][]source.Mirror{}
	for host, registry := range registries.Hosts {
		for _, mirror := range registry.Mirrors {
			mirrors[host] = append(mirrors[host], source.Mirror{Host: mirror.Host, Prefix: mirror.Prefix, Logins: sourceLogins(mirror.Logins)})
		}
	}
	return source.NewClient(source.Options{
		Roots: s.roots, MaxWait: maxWait, Mirrors: mirrors,
		PlainHTTP: func(host string) bool { return registries.Hosts[host].PlainHTTP },
		// A host with settings and no mirror may be a sidecar's.
		NodeLocal: func(host string) bool {
			registry, listed := registries.Hosts[host]
			return source.OnNode(host) && (!listed || len(registry.Mirrors) > 0)
		},
	})
}

func sourceLogins(logins []work.Login) []source.Login {
	converted := make([]source.Login, len(logins))
	for i, login := range logins {
		converted[i] = source.Login{Username: login.Username, Password: login.Password}
	}
	return converted
}

// WithLogins calls do with an image's credentials and the Job's cloud identity. If none has access, the error says what to do.
func WithLogins[T any](ctx context.Context, registries work.Registries, ref imageref.Ref, ordered []work.Login, do func([]source.Login) (T, error)) (T, error) {
	logins := sourceLogins(ordered)
	var identityErr error
	if registries.CloudIdentity {
		var own []source.Login
		own, identityErr = cloud.Logins(ctx, ref)
		logins = append(logins, own...)
	}
	result, err := do(logins)
	switch {
	case fault.ReasonOf(err) != source.Unauthorized:
	case identityErr != nil:
		err = source.Unauthorized.Errorf("the registry refuses access, and the Job's cloud identity failed: %w", identityErr)
	case len(logins) == 0:
		err = fmt.Errorf("%w; no pull secret matches it: if nodes pull with an identity of their own, set the ImageStore's imagePullSecrets or cloudIdentity", err)
	}
	return result, err
}

// PauseFor returns nil unless the error says that the image's registry has limited its rate.
func PauseFor(ref imageref.Ref, err error) *work.Pause {
	until, paused := source.PausedUntil(err)
	if !paused {
		return nil
	}
	return &work.Pause{Host: ref.Host, Seconds: int(time.Until(until).Seconds()) + 1}
}
