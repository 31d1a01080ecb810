//go:build cluster

// Package cluster tests releases of Echelon on real nodes. `make test-cluster` builds what it needs, and runs it.
//
// Tests that take a node away or replace the CRDs run one at a time. The others run together afterwards.
package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

var (
	script = flag.String("script", "", "the script that runs the cluster")
	work   = flag.String("work", "", "the directory with the releases and the programs")

	kube kubernetes.Interface
)

const (
	operatorImage    = "localhost/echelon"
	applicationImage = "localhost/application"
)

// release is the output of `make dist`, in a directory under -work.
type release struct{ directory, version string }

var (
	tested = release{"tested", "1.0.0-tested"}
	first  = release{"first", "0.1.0"}
)

func (r release) file(program, suffix string) string {
	return filepath.Join(*work, r.directory, program+"-"+r.version+suffix)
}

func (r release) chart() string  { return r.file("echelon", ".tgz") }
func (r release) plugin() string { return r.file("kubectl-echelon", "-linux-"+runtime.GOARCH) }

func TestMain(m *testing.M) {
	flag.Parse()
	if err := connect(); err != nil {
		log.Fatal(err)
	}
	if err := loadImages(context.Background()); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// connect takes only the cluster that the script has started, since the tests drain and stop its nodes.
func connect() error {
	config, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
	if err != nil || *script == "" || *work == "" || config.CurrentContext != os.Getenv("CLUSTER") {
		return errors.New("these tests need a cluster of their own; run them with make test-cluster")
	}
	rest, err := clientcmd.NewDefaultClientConfig(*config, nil).ClientConfig()
	if err != nil {
		return err
	}
	rest.QPS = -1
	kube, err = kubernetes.NewForConfig(rest)
	return err
}

func loadImages(ctx context.Context) error {
	application := filepath.Join(*work, "application.tar")
	if err := writeApplicationImage(application); err != nil {
		return fmt.Errorf("building the application's image: %w", err)
	}
	for archive, repository := range map[string]string{
		application:                        applicationImage,
		tested.file("echelon", ".oci.tar"): operatorImage,
		first.file("echelon", ".oci.tar"):  operatorImage,
	} {
		if output, err := exec.CommandContext(ctx, *script, "load", archive, repository).CombinedOutput(); err != nil {
			return fmt.Errorf("loading %s: %w\n%s", archive, err, output)
		}
	}
	return nil
}

// writeApplicationImage packs the static programs app and etcd.
func writeApplicationImage(path string) error {
	var contents bytes.Buffer
	archive := tar.NewWriter(&contents)
	for _, program := range []string{"app", "etcd"} {
		data, err := os.ReadFile(filepath.Join(*work, "programs", program))
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: program, Mode: 0o755, Size: int64(len(data))}); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(contents.Bytes())), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return err
	}
	image, err = mutate.AppendLayers(image, layer)
	if err != nil {
		return err
	}
	// The second tag is a new image to the kubelet, although the runtime may go on calling it by the first.
	return tarball.MultiRefWriteToFile(path, map[name.Reference]v1.Image{
		name.MustParseReference(applicationImage + ":1"): image, name.MustParseReference(applicationImage + ":2"): image,
	})
}
