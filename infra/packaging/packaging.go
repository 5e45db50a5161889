// Package packaging builds the directory that deploys gpuclaim without Go or the source.
package packaging

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpuclaim/gpuclaim/infra"
)

const (
	checksumFileName = "SHA256SUMS"
	pluginName       = "kubectl-gpuclaim"

	upstreamHeader = "# From sigs.k8s.io/karpenter, under the Apache License 2.0.\n" +
		"# Use kubectl create, not apply: a cluster that has these may have them from a running Karpenter.\n"
)

// Options configures Build and RenderTemplate.
type Options struct {
	// SourceDirectory is the repository's root.
	SourceDirectory, OutputDirectory string
	// Architecture is the Lambda architecture of the functions: arm64 or x86_64.
	Architecture string
	// PluginPlatform is a GOOS/GOARCH pair.
	PluginPlatform string
	Progress       func(string)
}

// fileSet maps a relative path in the package to the file's content.
type fileSet map[string][]byte

// Build writes the package to options.OutputDirectory after every artifact has been built. It preserves other files in
// the directory, such as samconfig.toml.
func Build(ctx context.Context, options Options) error {
	if err := validateOutputDirectory(options.OutputDirectory); err != nil {
		return err
	}
	tempDirectory, err := os.MkdirTemp("", "gpuclaim-package-")
	if err != nil {
		return err
	}
	b := &builder{Options: options, tempDirectory: tempDirectory, files: fileSet{
		"karpenter-crds.yaml":          append([]byte(upstreamHeader), infra.GetKarpenterCRDs()...),
		"provisioningrequest-crd.yaml": infra.ProvisioningRequestCRD,
	}}
	if err := errors.Join(b.buildArtifacts(ctx), os.RemoveAll(tempDirectory)); err != nil {
		return err
	}
	return b.files.writeFiles(options.OutputDirectory)
}

// validateOutputDirectory rejects a non-empty directory without a checksum file, so a mistyped path is not overwritten.
func validateOutputDirectory(directory string) error {
	entries, err := os.ReadDir(directory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == checksumFileName }) {
		return fmt.Errorf("output directory %s is neither empty nor an earlier package: it has no %s", directory, checksumFileName)
	}
	return err
}

func (f fileSet) writeFiles(directory string) error {
	var checksumLines []byte
	for _, name := range slices.Sorted(maps.Keys(f)) {
		checksumLines = fmt.Appendf(checksumLines, "%x  %s\n", sha256.Sum256(f[name]), name)
	}
	// Write the checksums first, so that an incomplete package fails verification.
	err := writeFile(directory, checksumFileName, checksumLines)
	for name, content := range f {
		err = errors.Join(err, writeFile(directory, name, content))
	}
	return err
}

func writeFile(directory, name string, content []byte) error {
	path := filepath.Join(directory, name)
	mode := fs.FileMode(0o644)
	if name == pluginName {
		mode = 0o755
	}
	// Remove the file first: a running executable cannot be overwritten in place.
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)); err != nil {
		return err
	}
	return os.WriteFile(path, content, mode)
}
