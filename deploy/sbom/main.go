// Command sbom prints a CycloneDX bill of materials for a binary: sbom BINARY VERSION.
package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

func main() {
	if err := writeSBOM(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "sbom:", err)
		os.Exit(1)
	}
}

func writeSBOM(binary, version string) error {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return err
	}
	newComponent := func(kind cdx.ComponentType, path, version string) cdx.Component {
		url := "pkg:golang/" + path + "@" + version
		return cdx.Component{Type: kind, Name: path, Version: version, PackageURL: url, BOMRef: url}
	}
	modules := []cdx.Component{
		newComponent(cdx.ComponentTypeLibrary, "stdlib", strings.TrimPrefix(info.GoVersion, "go")),
	}
	for _, module := range info.Deps {
		modules = append(modules, newComponent(cdx.ComponentTypeLibrary, module.Path, module.Version))
	}
	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{
		Component: new(newComponent(cdx.ComponentTypeApplication, info.Main.Path, "v"+version)),
	}
	bom.Components = &modules
	return cdx.NewBOMEncoder(os.Stdout, cdx.BOMFileFormatJSON).SetPretty(true).Encode(bom)
}
