// Package dockerconfig finds registry credentials where Docker and Podman keep them: in their config files, and with the
// credential helpers that those name. Its errors quote nothing that could be a secret.
package dockerconfig

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/imagevault/imagevault/internal/imageref"
)

// Keychain is the user's credentials for one run of a command. It is safe for concurrent use.
type Keychain struct {
	configs []config
	// unusable has the reason for each config that could not be read.
	unusable []error
	helpers  helpers
	warn     func(error)
	warned   sync.Map
}

// Load reads the configs that the environment points to. Whatever cannot be used is left out, and warn is called
// once for it when a lookup is first affected.
func Load(warn func(error)) *Keychain {
	keychain := &Keychain{warn: warn}
	if text := os.Getenv("DOCKER_AUTH_CONFIG"); text != "" {
		keychain.add(parse("DOCKER_AUTH_CONFIG", []byte(text), true))
	}
	var seen []string
	for _, file := range files() {
		if slices.Contains(seen, file.path) {
			continue
		}
		seen = append(seen, file.path)
		data, err := os.ReadFile(file.path)
		if err == nil {
			keychain.add(parse(file.path, data, file.isDocker))
		} else if file.ignore == nil || !file.ignore(err) {
			keychain.add(config{}, fmt.Errorf("cannot read %s: %w", file.path, errors.Unwrap(err)))
		}
	}
	return keychain
}

func (k *Keychain) add(c config, err error) {
	if err != nil {
		k.unusable = append(k.unusable, err)
	} else {
		k.configs = append(k.configs, c)
	}
}

type file struct {
	path     string
	isDocker bool
	// ignore is true of the errors that only mean that the user has no such file.
	ignore func(error) bool
}

// files lists Docker's config and then Podman's, each in its own order.
func files() (found []file) {
	absent := func(err error) bool { return errors.Is(err, fs.ErrNotExist) }
	if dir := directory("DOCKER_CONFIG", ".docker"); dir != "" {
		found = append(found, file{path: filepath.Join(dir, "config.json"), isDocker: true, ignore: absent})
	}
	if path := os.Getenv("REGISTRY_AUTH_FILE"); path != "" {
		found = append(found, file{path: filepath.Clean(path)})
	}
	// After su, or beside root's Podman, the runtime directory is another user's.
	foreign := func(err error) bool { return absent(err) || errors.Is(err, fs.ErrPermission) }
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		found = append(found, file{path: filepath.Join(dir, "containers/auth.json"), ignore: foreign})
	} else {
		found = append(found, file{path: filepath.Join("/run/containers", strconv.Itoa(os.Getuid()), "auth.json"), ignore: foreign})
	}
	if dir := directory("XDG_CONFIG_HOME", ".config"); dir != "" {
		found = append(found, file{path: filepath.Join(dir, "containers/auth.json"), ignore: absent})
	}
	return found
}

// directory returns the variable's value, or else a directory in the user's home, if there is one.
func directory(variable, inHome string) string {
	if dir := os.Getenv(variable); dir != "" {
		return dir
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, inHome)
}

// Lookup returns the distinct credentials for an image, in the order in which to try them. Skipped has each config,
// entry or helper that might have had another, but could not be used.
func (k *Keychain) Lookup(ctx context.Context, ref imageref.Ref) (credentials []authn.AuthConfig, skipped []error) {
	keep := func(credential authn.AuthConfig, err error) {
		if err != nil {
			skipped = append(skipped, err)
		} else if credential != (authn.AuthConfig{}) && !slices.Contains(credentials, credential) {
			credentials = append(credentials, credential)
		}
	}
	skipped = slices.Clone(k.unusable)
	wanted := parseKey(ref.Repository())
	for _, config := range k.configs {
		if helper, servers := config.helperFor(wanted.host); helper != "" {
			credential, err := k.helpers.get(ctx, helper, servers)
			if err != nil {
				err = fmt.Errorf("%s names a credential helper that %w", config.name, err)
			}
			keep(credential, err)
		}
		for _, key := range config.keysFor(wanted) {
			keep(config.credential(key))
		}
	}
	for _, err := range skipped {
		if _, repeated := k.warned.LoadOrStore(err.Error(), true); !repeated && ctx.Err() == nil {
			k.warn(err)
		}
	}
	return credentials, skipped
}
