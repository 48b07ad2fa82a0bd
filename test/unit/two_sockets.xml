<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0x3" allowed_nodeset="0x3">
 <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
  <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
  <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-0f]">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[01-04]" pci_busid="0000:00:01.0" pci_type="0604 [1000:c030] [0000:0000] b0">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[02-04]" pci_busid="0000:01:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[03-03]" pci_busid="0000:02:00.0" pci_type="0604 [1000:c030] [0000:0000] b0">
      <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0302 [10de:2330] [0000:0000] a1"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[04-04]" pci_busid="0000:02:01.0" pci_type="0604 [1000:c030] [0000:0000] b0">
      <object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0207 [10de:2330] [0000:0000] a1"/>
     </object>
    </object>
   </object>
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[05-05]" pci_busid="0000:00:02.0" pci_type="0604 [1000:c030] [0000:0000] b0">
    <object type="PCIDev" pci_busid="0000:05:00.0" pci_type="0207 [10de:2330] [0000:0000] a1"/>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-10]">
   <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0207 [10de:2330] [0000:0000] a1"/>
  </object>
 </object>
 <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
  <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
  <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-80]">
   <object type="PCIDev" pci_busid="0000:80:00.0" pci_type="0207 [10de:2330] [0000:0000] a1"/>
  </object>
 </object>
</object>
</topology>
