<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xffffffff" complete_cpuset="0xffffffff" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_cpuset="0xffffffff" allowed_nodeset="0x00000003">
    <object type="Package" os_index="0" cpuset="0x00ff00ff" complete_cpuset="0x00ff00ff" nodeset="0x00000001" complete_nodeset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00ff00ff" complete_cpuset="0x00ff00ff" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="Core" os_index="0" cpuset="0x00010001" complete_cpuset="0x00010001" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="16" cpuset="0x00010000" complete_cpuset="0x00010000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Core" os_index="1" cpuset="0x00020002" complete_cpuset="0x00020002" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="17" cpuset="0x00020000" complete_cpuset="0x00020000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Core" os_index="2" cpuset="0x00040004" complete_cpuset="0x00040004" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="18" cpuset="0x00040000" complete_cpuset="0x00040000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Core" os_index="3" cpuset="0x00080008" complete_cpuset="0x00080008" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="19" cpuset="0x00080000" complete_cpuset="0x00080000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Core" os_index="4" cpuset="0x00100010" complete_cpuset="0x00100010" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="20" cpuset="0x00100000" complete_cpuset="0x00100000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Core" os_index="5" cpuset="0x00200020" complete_cpuset="0x00200020" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="21" cpuset="0x00200000" complete_cpuset="0x00200000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Core" os_index="6" cpuset="0x00400040" complete_cpuset="0x00400040" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="22" cpuset="0x00400000" complete_cpuset="0x00400000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Core" os_index="7" cpuset="0x00800080" complete_cpuset="0x00800080" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="PU" os_index="23" cpuset="0x00800000" complete_cpuset="0x00800000" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-bf]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[90-9f]" pci_busid="0000:80:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" pci_busid="0000:91:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:92:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:93:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib4" osdev_type="2"/>
            <object type="OSDev" name="mlx5_4" osdev_type="3">
              <info name="Port1State" value="4"/>
            </object>
          </object>
          <object type="PCIDev" pci_busid="0000:94:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib5" osdev_type="2"/>
            <object type="OSDev" name="mlx5_5" osdev_type="3">
              <info name="Port1State" value="1"/>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[a0-af]" pci_busid="0000:80:02.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="15.753846">
          <object type="PCIDev" pci_busid="0000:a1:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:a2:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:a3:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib6" osdev_type="2"/>
            <object type="OSDev" name="mlx5_6" osdev_type="3">
              <info name="Port1State" value="4"/>
            </object>
          </object>
          <object type="PCIDev" pci_busid="0000:a4:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib7" osdev_type="2"/>
            <object type="OSDev" name="mlx5_7" osdev_type="3">
              <info name="Port1State" value="4"/>
            </object>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0200 [8086:1563] [0000:0000] 00" pci_link_speed="3.938462">
          <object type="OSDev" name="eth0" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:82:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="0.250000"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xff00ff00" complete_cpuset="0xff00ff00" nodeset="0x00000002" complete_nodeset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0xff00ff00" complete_cpuset="0xff00ff00" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="Core" os_index="8" cpuset="0x01000100" complete_cpuset="0x01000100" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="24" cpuset="0x01000000" complete_cpuset="0x01000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Core" os_index="9" cpuset="0x02000200" complete_cpuset="0x02000200" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="25" cpuset="0x02000000" complete_cpuset="0x02000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Core" os_index="10" cpuset="0x04000400" complete_cpuset="0x04000400" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="26" cpuset="0x04000000" complete_cpuset="0x04000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Core" os_index="11" cpuset="0x08000800" complete_cpuset="0x08000800" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="27" cpuset="0x08000000" complete_cpuset="0x08000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Core" os_index="12" cpuset="0x10001000" complete_cpuset="0x10001000" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="28" cpuset="0x10000000" complete_cpuset="0x10000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Core" os_index="13" cpuset="0x20002000" complete_cpuset="0x20002000" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="29" cpuset="0x20000000" complete_cpuset="0x20000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Core" os_index="14" cpuset="0x40004000" complete_cpuset="0x40004000" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="30" cpuset="0x40000000" complete_cpuset="0x40000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Core" os_index="15" cpuset="0x80008000" complete_cpuset="0x80008000" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="PU" os_index="31" cpuset="0x80000000" complete_cpuset="0x80000000" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-4f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[20-2f]" pci_busid="0000:10:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" pci_busid="0000:21:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:22:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:23:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib0" osdev_type="2"/>
            <object type="OSDev" name="mlx5_0" osdev_type="3">
              <info name="Port1State" value="4"/>
            </object>
          </object>
          <object type="PCIDev" pci_busid="0000:24:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib1" osdev_type="2"/>
            <object type="OSDev" name="mlx5_1" osdev_type="3">
              <info name="Port1State" value="4"/>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[30-3f]" pci_busid="0000:10:02.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" pci_busid="0000:31:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:32:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692"/>
          <object type="PCIDev" pci_busid="0000:33:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib2" osdev_type="2"/>
            <object type="OSDev" name="mlx5_2" osdev_type="3">
              <info name="Port1State" value="4"/>
            </object>
          </object>
          <object type="PCIDev" pci_busid="0000:34:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" name="ib3" osdev_type="2"/>
            <object type="OSDev" name="mlx5_3" osdev_type="3">
              <info name="Port1State" value="4"/>
            </object>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0200 [8086:1563] [0000:0000] 00" pci_link_speed="3.938462">
          <object type="OSDev" name="eth1" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:12:00.0" pci_type="0680 [10de:1af1] [0000:0000] 00" pci_link_speed="0.250000"/>
      </object>
    </object>
  </object>
</topology>
